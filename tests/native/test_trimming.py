import os

from accelc.native import cache


def test_the_oldest_entries_go_and_other_files_stay(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "FOLDER_BYTES", 25)
    names = ["notes.txt", *(f"kernel-{digit * 32}" for digit in "210")]
    for age, name in enumerate(names):
        cache.keep(tmp_path / name, bytes(10), name[-32:])
        os.utime(tmp_path / name, (age, age))
    assert {path.name for path in tmp_path.iterdir()} == {names[0], *names[2:]}
