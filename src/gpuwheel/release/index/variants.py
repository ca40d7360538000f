"""PEP 825 variant wheels, among which an installer picks by the GPU and driver that it finds.

The installer learns about the machine from a *provider*, a plugin that each GPU vendor publishes.
A back end with no entry in `_PROVIDERS` gets no variant wheels.
"""

import json
import tempfile
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import packaging.version

from gpuwheel import backends
from gpuwheel.binaries.artifact import STAMP_NAME
from gpuwheel.core.versions import Version
from gpuwheel.core.wheel_names import WheelName
from gpuwheel.release.index.catalogue import VariantProperties, WheelCompatibility
from gpuwheel.wheelhouse import packing

DIRECTORY = "variants"
"""The index's directory for variant wheels."""

# This is PEP 825's schema with the key "providers", which that one forbids. Without the key, in the
# wheel as in the index's list, uv finds no GPU and takes the fallback wheel.
_SCHEMA_URL = "https://variants-schema.wheelnext.dev/peps/850/v0.2.0.json"
# PEP 825's label for the wheel that an installer falls back to when no other suits.
_FALLBACK_LABEL = "null"


class NoVariantError(Exception):
    """A wheel cannot be a variant. The message is a clause that says why."""


@dataclass(frozen=True)
class WheelVariant:
    """The label that ends a variant wheel's name, and what that wheel needs of a machine."""

    label: str
    properties: VariantProperties


@dataclass(frozen=True, kw_only=True)
class _VariantProvider:
    """A vendor's plugin, and how to describe a wheel in that plugin's terms."""

    namespace: str
    requirement: str
    plugin_api: str
    features: Callable[[WheelCompatibility, Collection[str]], Mapping[str, object]]
    """It is given the wheel, and all of this back end's toolkit versions in the release."""


def _nvidia_features(wheel: WheelCompatibility, toolkits: Collection[str]) -> dict[str, object]:
    toolkit = Version(wheel.toolkit or "")
    released = [Version(text) for text in toolkits]
    is_oldest = all(other >= toolkit for other in released if other.major == toolkit.major)
    # Any driver of the toolkit's major version will do. But where there are wheels for several
    # such toolkits, the newer ones ask for their own version, so that they rank higher.
    lower_bound = f"{toolkit.major}.0" if is_oldest else str(toolkit)
    return {
        "cuda_version_lower_bound": [lower_bound],
        # NVIDIA's provider does not carry PTX to a newer major version, so each GPU is named.
        "sm_arch": [f"{chip.removeprefix('sm_')}_real" for chip in wheel.gpus],
    }


def _amd_features(wheel: WheelCompatibility, toolkits: Collection[str]) -> dict[str, object]:
    return {"rocm_version": [wheel.toolkit], "gfx_arch": list(wheel.gpus)}


_NVIDIA = _VariantProvider(
    namespace="nvidia",
    requirement="nvidia-variant-provider",
    plugin_api="nvidia_variant_provider.plugin:NvidiaVariantPlugin",
    features=_nvidia_features,
)
_AMD = _VariantProvider(
    namespace="amd",
    requirement="amd-variant-provider",
    plugin_api="amd_variant_provider.plugin:AMDVariantPlugin",
    features=_amd_features,
)
_PROVIDERS = {"cuda": _NVIDIA, "rocm": _AMD}
"""The provider of each back end, in the order in which installers are to prefer them."""


def variant_of(wheel: WheelCompatibility, toolkits: Collection[str]) -> WheelVariant:
    """Describe one cell's wheel as a variant, or raise NoVariantError.

    `toolkits` has the toolkit versions of all the release's wheels for the same back end.
    """
    backend = backends.get(wheel.backend)
    plain_label = backend.label(Version(wheel.toolkit) if wheel.toolkit else None)
    if wheel.label != plain_label:
        # The rest of the label names an axis, such as a PyTorch release.
        raise NoVariantError(f"no installer can detect what sets it apart from {plain_label}")
    if not backend.has_gpu:
        return WheelVariant(_FALLBACK_LABEL, {})
    provider = _PROVIDERS.get(backend.name)
    if provider is None:
        raise NoVariantError(f"gpuwheel knows no PEP 825 provider for {backend.title}")
    if not wheel.gpus:
        raise NoVariantError("its code runs on no GPU that gpuwheel knows")
    return WheelVariant(wheel.label, {provider.namespace: provider.features(wheel, toolkits)})


def variants_json(properties_by_label: Mapping[str, VariantProperties]) -> str:
    """Return the text of a wheel's variant.json, or of an index's list of a release's variants.

    Every file names every provider, since all the files of a release must agree on their order.
    """
    variants = {}
    for label, properties in sorted(properties_by_label.items()):
        variants[label] = {
            namespace: {feature: sorted(values) for feature, values in features.items()}
            for namespace, features in properties.items()
        }
    providers = {
        provider.namespace: {"requires": [provider.requirement], "plugin-api": provider.plugin_api}
        for provider in _PROVIDERS.values()
    }
    document = {
        "$schema": _SCHEMA_URL,
        "default-priorities": {"namespace": list(providers)},
        "providers": providers,
        "variants": variants,
    }
    return json.dumps(document, indent=2)


def file_name_of(wheel_name: str, variant: WheelVariant) -> str:
    """Return the name that `repack` gives a wheel."""
    name = WheelName.parse(wheel_name)
    public_version = packaging.version.Version(name.version).public
    return str(replace(name, version=public_version, variant=variant.label))


def repack(wheel: Path, variant: WheelVariant, directory: Path) -> Path:
    """Write a variant wheel into a directory, and return its path.

    It is the tested wheel with a variant.json, and with no local version, so that all the variants
    count as one release. No file changes but the metadata.
    """
    public_version = packaging.version.Version(WheelName.parse(wheel.name).version).public
    description = variants_json({variant.label: variant.properties})
    with tempfile.TemporaryDirectory(dir=directory) as scratch:
        tree = Path(scratch, "tree")
        packing.unpack(wheel, tree)
        plain_name = WheelName.parse(packing.set_version(tree, wheel.name, public_version, ()))
        dist_info = tree / plain_name.dist_info
        (dist_info / "variant.json").write_text(description, "utf-8", newline="\n")

        # A body holds no stamp. Sealing puts it back.
        stamp = (dist_info / STAMP_NAME).read_text("utf-8")
        (dist_info / STAMP_NAME).unlink()
        file_name = file_name_of(wheel.name, variant)
        body = Path(scratch, file_name)
        packing.pack_body(tree, body)
        packing.seal(body, stamp, directory / file_name)
    return directory / file_name
