import os
import subprocess
import sys

import pytest

from thetahat.kernels.native import cache

SCRIPT = """
from thetahat.kernels.native import cache, entry
from thetahat.kernels.native.pointers import bare
import numpy as np

cache.announce_with(print)

@entry("f8(f8[::1], i8)")
def item(values, i):
    return bare(values)[i]

print(item(np.arange(8.0)[:4], {index}))
"""


def run(tmp_path, folder, index=2, **environment):
    (tmp_path / "script.py").write_text(SCRIPT.format(index=index))
    homes = {
        "THETAHAT_CACHE_DIR": str(folder),
        "XDG_CACHE_HOME": str(tmp_path / "home"),
        "HOME": str(tmp_path / "home"),
    }
    command = [sys.executable, tmp_path / "script.py"]
    done = subprocess.run(command, env=os.environ | homes | environment, capture_output=True, text=True, check=False)
    return done.stdout + done.stderr


def test_a_damaged_kernel_is_named_and_compiled_again(tmp_path):
    assert run(tmp_path, tmp_path / "cache") == "compiling item (first start only)\n2.0\n"
    (file,) = (tmp_path / "cache").glob("*/item-*")
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)
    assert run(tmp_path, tmp_path / "cache") == f"compiling item ({file} is damaged)\n2.0\n"
    assert run(tmp_path, tmp_path / "cache") == "2.0\n"


@pytest.mark.parametrize("data", [b"", b"cut short", bytes(100)])
def test_what_is_left_of_a_file_is_not_loaded(tmp_path, data):
    files = cache.KernelFiles("kernel", [tmp_path])
    files.save("key", "code")
    assert files.load("key") == "code"
    next(tmp_path.iterdir()).write_bytes(data)
    assert files.load("key") is None


def test_a_folder_that_takes_no_files_is_passed_over_or_named(tmp_path, capsys):
    (tmp_path / "file").touch()
    files = cache.KernelFiles("kernel", [tmp_path / "file" / "cache", tmp_path / "spare"])
    files.save("key", "code")
    assert (files.load("key"), capsys.readouterr().err) == ("code", "")
    cache.KernelFiles("kernel", [tmp_path / "file" / "cache"]).save("key", "code")
    assert f"cannot keep kernel in {tmp_path / 'file'}" in capsys.readouterr().err


def test_the_checked_mode_refuses_an_index_outside_the_array(tmp_path):
    assert "IndexError: an index in item is outside its array" in run(tmp_path, tmp_path, 4, THETAHAT_CHECKED="1")
