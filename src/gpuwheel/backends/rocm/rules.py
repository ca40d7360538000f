"""Which targets each ROCm release accepts, and where its rocBLAS and hipBLASLt work."""

from collections.abc import Iterator, Sequence
from typing import assert_never

from gpuwheel.backends.base.rules import KernelLibraryUse, PlanRules, target_unsupported
from gpuwheel.backends.base.targets import Target
from gpuwheel.backends.rocm import hipblaslt, rocblas, tables
from gpuwheel.backends.rocm.targets import Gfx, only_gfx
from gpuwheel.core.findings import Finding
from gpuwheel.core.text import comma_list
from gpuwheel.core.versions import Version


class RocmPlanRules(PlanRules):
    """What `plan` knows of ROCm, from releases.toml.

    Which processors a release's compiler accepts is not tabled, so that is left to the compiler.
    """

    def tabled_versions(self) -> tuple[Version, Version]:
        return tables.tabled_versions()

    def unsupported_targets(self, targets: Sequence[Target], toolkit: Version) -> Iterator[Finding]:
        for gfx in only_gfx(targets):
            if gfx.is_generic:
                yield from _check_generic_target(gfx, toolkit)
            for feature in gfx.features:
                if not tables.has_feature(gfx.processor, feature):
                    yield target_unsupported(
                        f"{gfx.processor} has no {feature} mode, so {gfx} cannot be built."
                    )

    def conflicting_targets(self, targets: Sequence[Target]) -> Iterator[Finding]:
        """Report a processor whose targets do not all state the same features."""
        by_processor: dict[str, list[Gfx]] = {}
        for gfx in only_gfx(targets):
            by_processor.setdefault(gfx.processor, []).append(gfx)
        for forms in by_processor.values():
            stated_features = {frozenset(form.features) for form in forms}
            if len(stated_features) > 1:
                listed = comma_list(forms)
                message = f"{listed} conflict: state a feature in all of them or in none."
                yield Finding("error", "target-conflict", message)

    def kernel_library_findings(self, use: KernelLibraryUse) -> Iterator[Finding]:
        yield from rocblas.plan_findings(use)
        lt = hipblaslt.tabled_supply(use.toolkit, use.os, is_debians=use.is_debians)
        match use.lt:
            case "link":
                yield from hipblaslt.lt_hard_link("The cell", use.gpus, lt)
            case "on":
                yield from hipblaslt.lt_fallback(use.gpus, lt)
            case "off":
                pass
            case unknown:
                assert_never(unknown)


def _check_generic_target(gfx: Gfx, toolkit: Version) -> Iterator[Finding]:
    first = tables.first_with_generic_targets()
    if toolkit < first:
        yield target_unsupported(f"{gfx} needs ROCm {first} or later. List its processors instead.")
    if gfx.processor not in tables.generic_targets():
        known = comma_list(tables.generic_targets())
        message = f"{gfx} is none of the known generic targets: {known}."
        yield target_unsupported(message, firm=False)
