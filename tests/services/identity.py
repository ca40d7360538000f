"""The identity tokens that a CI service gives a job, and that PyPI trades for an upload token."""

import base64
import json
import uuid


class IdentityTokens:
    """Issues tokens in the form of a JWT. A list of them takes the place of a signature."""

    def __init__(self):
        self.claims = {}
        """The claims of each token that was issued."""

    def issue(self, **claims):
        claims["jti"] = uuid.uuid4().hex
        parts = [json.dumps(part).encode() for part in ({"alg": "RS256"}, claims, "unsigned")]
        token = ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)
        self.claims[token] = claims
        return token
