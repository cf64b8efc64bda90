from pathlib import Path

import pytest

from warmstart_cli.running.workdirs import network_file_system

MOUNTS = r"""/dev/vda / ext4 rw 0 0
filer:/home /my\040home nfs4 rw 0 0
/dev/vdb /my\040home/scratch xfs rw 0 0
"""


@pytest.mark.parametrize(
    ("folder", "kind"),
    [("/var/tmp/w", ""), ("/my home/w", "nfs4"), ("/my home/scratch/w", ""), ("/my homework", "")],
)
def test_a_workdir_on_a_network_file_system_is_recognised(folder, kind):
    assert network_file_system(Path(folder), MOUNTS) == kind
