import socket
import subprocess
import sys

from tests.commands import thetahat
from tests.servers import clean_environment


def test_importing_the_server_loads_no_kernel_so_that_compiling_can_be_announced():
    script = "import sys, thetahat.service.server; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], env=clean_environment()).returncode == 0


def test_a_port_in_use_is_named_in_one_line(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = thetahat("serve", "--data-dir", tmp_path, THETAHAT_PORT=str(port))
    assert done.returncode == 1
    assert done.stderr == f"Error: Cannot listen on 127.0.0.1, port {port}: Address already in use\n"
