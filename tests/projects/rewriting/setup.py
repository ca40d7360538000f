"""A build with the habits that make a first pass hard."""

from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError


class BuildOneByOne(build_ext):
    def build_extension(self, extension):
        # Both extensions have the same source and object, and differ only in this header.
        name = extension.name
        Path("config.h").write_text(f'#define INIT PyInit_{name}\n#define NAME "{name}"\n')
        self.force = True
        if self.accepts("-fno-such-flag"):
            extension.extra_compile_args.append("-fno-such-flag")
        super().build_extension(extension)
        Path("config.h").unlink()

    def accepts(self, flag):
        trial = Path("trial.c")
        trial.write_text("int main(void) { return 0; }\n")
        try:
            self.compiler.compile([str(trial)], extra_postargs=[flag])
        except CompileError:
            return False
        finally:
            trial.unlink()
        return True


setup(
    name="rewriting",
    version="1.0",
    ext_modules=[Extension(name, ["module.c"]) for name in ("left", "right")],
    cmdclass={"build_ext": BuildOneByOne},
)
