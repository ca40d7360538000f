"""cl.exe, link.exe, rc.exe and mt.exe, played by the clang and lld in Zig's wheel for Windows.

This is the script of each program's launcher, whose directory has a settings.json.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

PROGRAM = Path(sys.argv[0])
SETTINGS = json.loads(PROGRAM.with_name("settings.json").read_text())
BANNER = "Microsoft (R) C/C++ Optimizing Compiler Version 19.44.35211 for x64"
# CMake and CUDA's headers must take it for cl.exe, so clang's own macro goes.
CLANG = ["--driver-mode=cl", "--target=x86_64-pc-windows-msvc", "-fms-compatibility-version=19.44"]
CLANG += ["-U__clang__", "-Wno-unused-command-line-argument", "-Werror=unknown-argument"]
# Wine's headers have no start-up code, which these checks would need.
CLANG_LAST = ["/GS-", "/Zl", "/D_UCRT"]
# CUDA's headers expect these of Microsoft's.
CLANG_LAST += ["/D_CRTIMP=", "/D__CRTDECL=__cdecl"]
# Wine's <stdarg.h> has these only for a compiler that admits to being clang.
CLANG_LAST += [f"/D_crt_va_{name}=__builtin_va_{name}" for name in ("start", "arg", "copy", "end")]
# These are the nearest to cl.exe's C4244, C4267 and C5287, which /W3 includes.
WARNINGS = ["-Wshorten-64-to-32", "-Wfloat-conversion", "-Wimplicit-float-conversion", "-Wvla"]
WARNINGS += ["-Wenum-conversion", "-Wenum-compare", "-Wgnu", "-Wsign-compare"]


def expanded(arguments):
    """Replace each response file by its words."""
    words = []
    for argument in arguments:
        if argument.startswith("@"):
            text = Path(argument[1:]).read_bytes()
            text = text.decode("utf-16" if text[:2] == b"\xff\xfe" else "utf-8-sig")
            words += [word.replace('"', "") for word in re.findall(r'(?:"[^"]*"|\S)+', text)]
        else:
            words.append(argument)
    return words


def cl(arguments):
    options = {argument[1:] for argument in arguments if argument[0] in "-/"}
    if "nologo" not in options:
        print(BANNER, file=sys.stderr)
    if len(options) == len(arguments):
        return 0 if not arguments or "?" in options else 2
    if not options & {"c", "E", "EP", "P"}:
        return 2  # It links nothing, and CMake then asks for an object instead.
    arguments = [argument for argument in arguments if argument[1:] != "RTC1"]
    warnings = WARNINGS if "W3" in options else []
    command = [SETTINGS["zig"], "clang", *CLANG, *arguments, *CLANG_LAST, *warnings]
    return subprocess.call(command)


def link(arguments):
    unwanted = re.compile(r"(?i).*\.res|\w+\.lib|[-/]manifest.*")
    arguments = [argument for argument in arguments if not unwanted.fullmatch(argument)]
    entry = "/noentry" if "/dll" in arguments else "/entry:main"
    options = ["/nodefaultlib", "/manifest:no", entry, *SETTINGS["libraries"]]
    return subprocess.call([SETTINGS["zig"], "lld-link", *arguments, *options])


def rc(arguments):
    Path(arguments[arguments.index("/fo") + 1]).touch()
    return 0


def mt(arguments):
    return 0


tool = {"cl": cl, "link": link, "rc": rc, "mt": mt}[PROGRAM.stem.lower()]
sys.exit(tool(expanded(sys.argv[1:])))
