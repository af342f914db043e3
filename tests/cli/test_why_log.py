"""`why --log` on logs as crashes and log rotation leave them."""

import gzip

LOG = "step 1 ██\nOSError: [Errno 28] No\xa0space left on device: 'słońce'\n".encode()


def test_stray_bytes_and_compression_hide_no_cause(project):
    (project.folder / "job.log.gz").write_bytes(gzip.compress(b"\x96\xff\0\0\0" + LOG))
    found = project.call("why", "--log", "job.log.gz", "--json").json
    assert found["cause"] == "disk_full"
    assert "słońce" in " ".join(found["evidence"])


def test_a_torn_archive_is_named(project):
    (project.folder / "job.log.gz").write_bytes(gzip.compress(LOG)[:-12])
    said = project.call("why", "--log", "job.log.gz", code=2)
    assert "cannot read job.log.gz" in said.err
