"""The C++ libraries, as other projects use them."""

import shutil
import subprocess

from programs import ROOT, find_program

# Its global needs the kernels before `main` starts.
PROGRAM = """
#include <sorus/ops/creation.h>
#include <sorus/ops/reduction.h>
const sorus::Tensor total = sorus::sum(sorus::ones({2, 3}));
int main() { return total.item<int>(); }
"""


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def configure(folder, lines, *options):
    (folder / "main.cpp").write_text(PROGRAM)
    (folder / "CMakeLists.txt").write_text(f"cmake_minimum_required(VERSION 3.24)\nproject(user CXX)\n{lines}")
    run("cmake", "-S", folder, "-B", folder / "build", "-G", "Ninja", *options)
    return folder / "build"


def build_folder():
    return find_program("sorus_peer").resolve().parents[2]


def test_the_shared_library_exports_only_public_names():
    names = run("nm", "--dynamic", "--defined-only", "--demangle", build_folder() / "libsorus.so")
    assert " T sorus::matmul(" in names
    for namespace in ("graph", "executor", "schema", "cpu"):
        assert f" T sorus::{namespace}::" not in names
        assert f" T sorus::{namespace}::" in run("nm", "--demangle", build_folder() / "libsorus.a")


def test_the_installed_static_library_needs_no_other_file(tmp_path):
    run("cmake", "--install", build_folder(), "--prefix", tmp_path / "prefix")
    lines = """
        find_package(sorus REQUIRED COMPONENTS static)
        add_executable(user main.cpp)
        target_link_libraries(user PRIVATE sorus::static)
    """
    build = configure(tmp_path, lines, f"-DCMAKE_PREFIX_PATH={tmp_path / 'prefix'}")
    run("cmake", "--build", build)
    shutil.rmtree(tmp_path / "prefix")
    assert subprocess.run([build / "user"]).returncode == 6


def test_a_subdirectory_is_optimised_and_leaves_its_parent_alone(tmp_path):
    lines = f"""
        add_subdirectory("{ROOT}" sorus)
        add_executable(user main.cpp)
        target_link_libraries(user PRIVATE sorus::sorus)
    """
    build = configure(tmp_path, lines)
    commands = run("ninja", "-C", build, "-t", "commands", "user").splitlines()
    (ours,) = (line for line in commands if line.endswith("src/ops/matmul.cpp"))
    (theirs,) = (line for line in commands if line.endswith("/main.cpp"))
    assert "-O2" in ours
    assert "-O2" not in theirs and "-Wall" not in theirs
    # Linking would build the whole library again.
    subprocess.run(theirs, shell=True, cwd=build, check=True)
