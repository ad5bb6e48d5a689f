"""A real build backend that starts in no time, for a project whose package is `lib` or `src/lib`.

It packs the package's Python files and a generated version, and compiles each C file to a module.
A file named `optional` lets it go on after an error, and one named `needs-REQUIREMENT` adds a requirement.
"""

import glob
import os
import subprocess
import sysconfig
import zipfile


def _requirement(file):
    return f"Requires-Dist: {file.removeprefix('needs-')}\n"


def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    top = "src" if os.path.isdir("src") else "."
    compiler = [os.environ.get("CC", "cc"), "-fPIC", *os.environ.get("CFLAGS", "").split()]
    for source in glob.glob(f"{top}/lib/*.c"):
        stem = source.removesuffix(".c")
        if not subprocess.call([*compiler, f"-I{sysconfig.get_path('include')}", "-c", source, "-o", f"{stem}.o"]):
            subprocess.check_call([*compiler, "-shared", f"{stem}.o", "-o", f"{stem}.so"])
        elif not os.path.exists("optional"):
            raise SystemExit("the small backend gives up")
    info = {
        "METADATA": "Metadata-Version: 2.1\nName: lib\nVersion: 7\n" + "".join(map(_requirement, glob.glob("needs-*"))),
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": "[console_scripts]\nlib-cost = lib:show\n",
        "RECORD": "",
    }
    with zipfile.ZipFile(os.path.join(wheel_directory, name := "lib-7-py3-none-any.whl"), "w") as wheel:
        for path in (path for ending in ("py", "so") for path in glob.glob(f"lib/*.{ending}", root_dir=top)):
            wheel.write(os.path.join(top, path), path)
        wheel.writestr("lib/_version.py", "version = '7'")
        for file, text in info.items():
            wheel.writestr(f"lib-7.dist-info/{file}", text)
    return name
