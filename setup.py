"""Builds the extension. Everything else about the package is in pyproject.toml."""

import os
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

# Without -ffp-contract=fast, -std=c11 emits no fused multiply-adds.
FLAGS = ["-std=c11", "-ffp-contract=fast", "-fno-math-errno", "-fvisibility=hidden", "-g0"]
FLAGS += ["-fwrapv", "-DPy_LIMITED_API=0x030B0000"]
# Sanitized builds compile far sooner at a lower level.
FLAGS.append(os.environ.get("FASTML_OPTIMISE", "-O3"))
# The core asserts its contracts in sanitized builds only, whatever flags Python was built with.
FLAGS.append("-UNDEBUG" if "-fsanitize" in os.environ.get("CFLAGS", "") else "-DNDEBUG")
# A file in simd/variants is named after its instruction set, and is empty on other processors.
X86_FLAGS = {
    "avx2": ["-mavx2", "-mfma"],
    "avx512": ["-mavx2", "-mfma", "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl"],
}
# MSVC has no vector extensions, and MinGW's GCC misaligns AVX values on the stack. Zig's Clang
# comes as a wheel, so Windows needs no compiler of its own.
WINDOWS_COMPILER = [sys.executable, "-m", "ziglang", "cc", "-target", "x86_64-windows-gnu"]
SUITABLE_COMPILER = """
#if !(__clang_major__ >= 10 || __GNUC__ >= 10)
#error
#endif
#include <stdatomic.h>
#include <stdlib.h>
"""


def require(is_met: bool, remedy: str) -> None:
    if not is_met:
        raise SystemExit(f"fastml {remedy}.")


def files(folder: str, pattern: str) -> list[str]:
    return sorted(path.as_posix() for path in Path(folder).rglob(pattern))


def instruction_set_flags(source: str, target: str) -> list[str]:
    flags = X86_FLAGS.get(Path(source).stem.split("_")[0], [])
    if "apple" in target:  # where one command may compile for both kinds of processor
        return [word for flag in flags for word in ("-Xarch_x86_64", flag)]
    return flags if target.startswith("x86_64") else []


class BuildWithFlagsPerFile(build_ext):
    @property
    def is_for_windows(self) -> bool:
        return self.plat_name.startswith("win")

    def commands(self) -> tuple[list[str], list[str]]:
        """Those that compile and that link."""
        if not self.is_for_windows:
            return self.compiler.compiler_so, self.compiler.linker_so
        folders = [f"-L{folder}" for folder in self.library_dirs if Path(folder).is_dir()]
        # python3.dll, unlike python311.dll, is there in every later Python.
        linker = [*WINDOWS_COMPILER, "-shared", "-s", *folders, "-lpython3"]
        return [*WINDOWS_COMPILER, "-DMS_WIN64"], linker

    def is_suitable(self, compiler: list[str]) -> bool:
        probe = Path(self.build_temp, "probe.c")
        probe.write_text(SUITABLE_COMPILER)
        command = [*compiler, "-c", probe, "-o", probe.with_suffix(".o")]
        try:
            return subprocess.run(command, capture_output=True).returncode == 0
        except OSError:
            return False

    def build_extension(self, extension: Extension) -> None:
        (compiler, linker), library = self.commands(), Path(self.get_ext_fullpath(extension.name))
        compiler = [*compiler, *FLAGS, *(f"-I{folder}" for folder in ["csrc", *self.include_dirs])]
        for folder in (Path(self.build_temp), library.parent):
            folder.mkdir(parents=True, exist_ok=True)
        require(
            self.is_suitable(compiler),
            "needs GCC or Clang, version 10 or later, to build: install one and name it in CC",
        )
        require(
            any(Path(folder, "Python.h").exists() for folder in self.include_dirs),
            "needs Python's C headers to build: install python3-dev or your system's equivalent",
        )
        target = subprocess.check_output([*compiler, "-dumpmachine"], text=True)

        def compile_file(source: str) -> Path:
            output = Path(self.build_temp, source.replace("/", "-").replace("\\", "-") + ".o")
            flags = instruction_set_flags(source, target)
            subprocess.check_call([*compiler, *flags, "-c", source, "-o", output])
            return output

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            objects = list(pool.map(compile_file, extension.sources))
        # Apart, as the linker leaves other files beside it. The name is set for cross builds.
        linked = Path(self.build_temp, "_core.pyd" if self.is_for_windows else library.name)
        subprocess.check_call([*linker, *objects, "-o", linked])
        self.copy_file(str(linked), str(library.parent))


class BuildWithManual(build_py):
    """`patch_sklearn` links to a page of the manual."""

    def run(self) -> None:
        super().run()
        self.mkpath(folder := str(Path(self.build_lib, "fastml", "docs")))
        for page in files("docs", "*.md"):
            self.copy_file(page, folder)


require(
    sys.implementation.name == "cpython" and not sysconfig.get_config_var("Py_GIL_DISABLED"),
    "needs the ordinary CPython, not a free-threaded one or PyPy: install it with that",
)
require(
    sys.maxsize > 2**32 and sysconfig.get_platform() != "win-arm64",
    "needs a 64-bit Python, on Windows that for x86-64: install it with that",
)
core = Extension(
    "fastml._core",
    ["fastml/_core.pyx", *files("csrc", "*.c")],
    depends=files("fastml", "*.pxi"),
    py_limited_api=True,
)
setup(
    ext_modules=cythonize([core], build_dir="build"),
    cmdclass={"build_ext": BuildWithFlagsPerFile, "build_py": BuildWithManual},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
