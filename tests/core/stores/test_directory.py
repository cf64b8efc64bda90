"""A folder store that several users write to."""

import os
import stat

import pytest

from warmstart.stores.directory import DirectoryStore


@pytest.mark.parametrize(
    ("root", "folders", "files"), [(0o1777, 0o777, 0o666), (0o2775, 0o770, 0o660), (0o755, 0o700, 0o600)], ids=oct
)
def test_whoever_may_write_to_the_root_may_write_to_all_in_it_and_nobody_else(tmp_path, root, folders, files):
    tmp_path.chmod(root)
    before = os.umask(0o077)
    try:
        DirectoryStore(tmp_path).compare_and_swap("v1/team/records/key", b"record", None)
    finally:
        os.umask(before)
    modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.rglob("*")}
    assert modes == {"v1": folders, "team": folders, "records": folders, "key": files, ".lock": files}
    assert not (tmp_path / "v1").stat().st_mode & stat.S_ISVTX
