"""Builds the extension. Everything else about the package is in pyproject.toml."""

import os
import platform
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# Without -ffp-contract=fast, -std=c11 emits no fused multiply-adds.
FLAGS = ["-std=c11", "-ffp-contract=fast", "-fno-math-errno", "-fvisibility=hidden", "-g0"]
# Sanitized builds compile far sooner at a lower level.
FLAGS.append(os.environ.get("FASTML_OPTIMISE", "-O3"))
X86_FLAGS = {
    "avx2": ["-mavx2", "-mfma"],
    "avx512": ["-mavx2", "-mfma", "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl"],
}
# The core asserts its contracts in sanitized builds only, whatever flags Python was built with.
IS_SANITIZED = "-fsanitize" in os.environ.get("CFLAGS", "")
FLAGS.append("-UNDEBUG" if IS_SANITIZED else "-DNDEBUG")
IS_X86 = platform.machine().lower() in ("x86_64", "amd64")


def files(folder: str, pattern: str) -> list[str]:
    return sorted(path.as_posix() for path in Path(folder).rglob(pattern))


def instruction_set_flags(source: str) -> list[str]:
    """A file in simd/variants is named after its instruction set."""
    return X86_FLAGS.get(Path(source).stem.split("_")[0], [])


class BuildWithFlagsPerFile(build_ext):
    def build_extensions(self) -> None:
        compile_files = self.compiler.compile

        def compile_each(sources: list[str], extra_postargs: list[str], **options) -> list[str]:
            def compile_one(source: str) -> str:
                flags = extra_postargs + instruction_set_flags(source)
                return compile_files([source], extra_postargs=flags, **options)[0]

            with ThreadPoolExecutor(os.cpu_count()) as pool:
                return list(pool.map(compile_one, sources))

        self.compiler.compile = compile_each
        super().build_extensions()


core = Extension(
    "fastml._core",
    ["fastml/_core.pyx"]
    + [source for source in files("csrc", "*.c") if IS_X86 or not instruction_set_flags(source)],
    include_dirs=["csrc"],
    depends=files("csrc", "*.h") + files("fastml", "*.pxi"),
    extra_compile_args=FLAGS,
    define_macros=[("Py_LIMITED_API", "0x030B0000")],
    py_limited_api=True,
)

setup(
    ext_modules=cythonize([core], build_dir="build"),
    cmdclass={"build_ext": BuildWithFlagsPerFile},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
