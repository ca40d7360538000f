"""Stand-ins on loopback for the services that a pipeline publishes to.

Each is written from its service's documentation or source, and refuses what that refuses. They are
real HTTP servers, so that a job in another process can reach them. `server` has what they share,
including the ways to make a request fail.
"""
