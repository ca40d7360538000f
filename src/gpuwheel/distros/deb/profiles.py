"""Say which build profiles and architectures select each of a recipe's builds.

A build is one setting of the recipe's switches, named as `trees.model.build_name` names it: rocm,
rocm-nolt, cuda or cpu. debian/rules chooses among them, and debian/control must restrict its
relations and packages in the same way.
"""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from gpuwheel.distros.base import DistroRecipe
from gpuwheel.distros.deb import archive

WITHOUT_HIPBLASLT = "rocm-nolt"

_HAS_RESTRICTION = re.compile(r"\[|\s<")


@dataclass(frozen=True)
class Restriction:
    """The architectures and the build profiles for which a relation holds. Empty means all."""

    architectures: tuple[str, ...] = ()
    profiles: tuple[str, ...] = ()

    def applied_to(self, relation: str) -> str:
        """Restrict each alternative of a relation, unless it has restrictions of its own."""
        if _HAS_RESTRICTION.search(relation):
            return relation
        suffix = ""
        if self.architectures:
            suffix += f" [{' '.join(self.architectures)}]"
        if self.profiles:
            suffix += f" <{' '.join(self.profiles)}>"
        return " | ".join(each.strip() + suffix for each in relation.split("|"))


@dataclass(frozen=True)
class Profiles:
    """The build profiles of one recipe. Templates see it as `profiles`."""

    recipe: DistroRecipe

    def named(self, switch: str) -> str:
        """Return the profile for a back end, or for "nohipblaslt"."""
        return f"pkg.{self.recipe.package.name}.{switch}"

    @property
    def lacks_rocm_pytorch(self) -> bool:
        """Whether a ROCm build would need a PyTorch for ROCm, which Debian does not have."""
        names_its_own = {"pytorch-rocm", "python:torch"} & self.recipe.table.names.keys()
        package = self.recipe.package
        return package.uses_pytorch and "rocm" in package.backends and not names_its_own

    @property
    def default(self) -> str:
        """The back end that is built when no profile is set."""
        if self.lacks_rocm_pytorch and "cpu" in self.recipe.package.backends:
            return "cpu"
        return self.recipe.package.default_cell.backend

    @property
    def others(self) -> list[str]:
        """The back ends that a profile selects."""
        return [name for name in self.recipe.package.backends if name != self.default]

    @property
    def falls_back_to_cpu(self) -> bool:
        """Whether architectures that lack the default toolkit get the CPU build."""
        return "cpu" in self.others

    @property
    def has_hipblaslt_switch(self) -> bool:
        rocm = self.recipe.package.backends.get("rocm")
        return bool(rocm and rocm.has_switch)

    @property
    def builds(self) -> list[str]:
        """The names of all the recipe's builds."""
        return [build for name in self.recipe.package.backends for build in self.builds_of(name)]

    def builds_of(self, backend: str) -> list[str]:
        if backend == "rocm" and self.has_hipblaslt_switch:
            return [backend, WITHOUT_HIPBLASLT]
        return [backend]

    def architectures_of(self, backend: str) -> tuple[str, ...]:
        """List the architectures on which a GPU back end can be built."""
        offered = self.recipe.package.backends[backend]
        if backend == "rocm" and offered.uses_hipblaslt and not offered.has_switch:
            return archive.architectures_with("hipblaslt")
        return archive.architectures_with(backend)

    @property
    def hipblaslt_architectures(self) -> tuple[str, ...]:
        return archive.architectures_with("hipblaslt")

    # Relations.

    def restricted(self, relations: Iterable[str], builds: Collection[str]) -> list[str]:
        """Write relations so that they hold in exactly these builds."""
        restrictions = self._restrictions(builds)
        return [each.applied_to(relation) for relation in relations for each in restrictions]

    def _restrictions(self, builds: Collection[str]) -> list[Restriction]:
        if set(self.builds) <= set(builds):
            return [Restriction()]
        restrictions = []
        for backend in self.recipe.package.backends:
            chosen = [build for build in self.builds_of(backend) if build in builds]
            of_backend = self._restrictions_of(backend)
            if chosen == self.builds_of(backend):
                restrictions += of_backend
            elif chosen:
                restrictions += self._on_one_side(of_backend[0], chosen[0])
        return restrictions

    def _restrictions_of(self, backend: str) -> list[Restriction]:
        if backend == self.default:
            architectures = self.architectures_of(backend) if self.falls_back_to_cpu else ()
            return [Restriction(architectures, self._none_of(self.others))]
        restrictions = [Restriction(profiles=(self.named(backend),))]
        if backend == "cpu":
            elsewhere = tuple(f"!{name}" for name in self.architectures_of(self.default))
            restrictions.append(Restriction(elsewhere, self._none_of(self.others)))
        return restrictions

    def _on_one_side(self, rocm: Restriction, build: str) -> list[Restriction]:
        """Narrow ROCm's restriction to the build with hipBLASLt, or to the one without."""
        profile = self.named("nohipblaslt")
        unset = (*rocm.profiles, f"!{profile}")
        if build != WITHOUT_HIPBLASLT:
            return [Restriction(self.hipblaslt_architectures, unset)]
        lacking = set(self.architectures_of("rocm")) - set(self.hipblaslt_architectures)
        return [
            replace(rocm, profiles=(*rocm.profiles, profile)),
            Restriction(tuple(sorted(lacking)), unset),
        ]

    def _none_of(self, backends: Iterable[str]) -> tuple[str, ...]:
        return tuple(f"!{self.named(backend)}" for backend in backends)

    # Binary packages. Their fields cannot say "on this architecture or with that profile", so they
    # may allow too much. debian/rules then leaves the package out.

    def architecture_field(self, builds: Collection[str]) -> str:
        """Return the Architecture of a package that these builds make."""
        backends = self._backends_among(builds)
        if "cpu" in backends:
            return "any"
        names = {name for backend in backends for name in self.architectures_of(backend)}
        return " ".join(sorted(names))

    def profiles_field(self, builds: Collection[str]) -> str:
        """Return the Build-Profiles of a package that these builds make, or an empty string."""
        backends = self._backends_among(builds)
        if not self._may_need_no_profile(backends):
            return " ".join(f"<{self.named(backend)}>" for backend in backends)
        terms = self._none_of(name for name in self.others if name not in backends)
        return f"<{' '.join(terms)}>" if terms else ""

    def fields_exclude(self, builds: Collection[str], build: str) -> bool:
        """Say whether those two fields keep the package out of another `build`."""
        backends = self._backends_among(builds)
        (backend,) = self._backends_among([build])
        if backend in backends:
            return False
        if backend == self.default:
            return not self._may_need_no_profile(backends)
        return True

    def _may_need_no_profile(self, backends: Collection[str]) -> bool:
        return self.default in backends or "cpu" in backends

    def _backends_among(self, builds: Collection[str]) -> list[str]:
        offered = self.recipe.package.backends
        return [name for name in offered if not set(self.builds_of(name)).isdisjoint(builds)]
