"""`write FOLDER` changes a database and a mapped file without end. `check FOLDER` prints how far they had come."""

import itertools
import mmap
import sqlite3
import sys
from pathlib import Path

action, folder = sys.argv[1], Path(sys.argv[2])
databases = [sqlite3.connect(folder / f"{mode}.db", isolation_level=None) for mode in ("delete", "wal")]
if action == "check":
    counts = []
    for database in databases:
        assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
        assert database.execute("select sum(balance), count(*) from accounts").fetchone() == (0, 500)
        counts.append(database.execute("select -balance from accounts where id = 0").fetchone()[0])
    counts.append(int.from_bytes((folder / "mapped").read_bytes()[:8]))
    # They are written in this order, so one instant shows at most one step between them.
    assert counts == sorted(counts, reverse=True), counts
    assert counts[0] - counts[-1] <= 1, counts
    print(counts[-1])
    sys.exit()

for database, mode in zip(databases, ("delete", "wal"), strict=True):
    database.executescript(f"pragma journal_mode={mode}; pragma synchronous=off;")
    database.execute("create table accounts (id integer primary key, balance, note)")
    database.executemany("insert into accounts values (?, 0, randomblob(2000))", [(n,) for n in range(500)])
(folder / "mapped").write_bytes(bytes(4096))
with (folder / "mapped").open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
    for step in itertools.count(1):
        for database in databases:
            database.executescript(f"""
                begin;
                update accounts set balance = balance - 1 where id = 0;
                update accounts set balance = balance + 1, note = randomblob(2000) where id = {1 + step * 37 % 499};
                commit;
            """)
        mapped[:8] = step.to_bytes(8)
        if step == 1:
            (folder / "started").touch()
