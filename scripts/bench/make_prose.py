#!/usr/bin/env python3
"""Write the paragraphs of some Debian documentation packages as Parquet: real text, with no log templates.

usage: make_prose.py OUT.parquet [--packages FOLDER]      (needs pyarrow, apt-get and dpkg-deb)

The packages are downloaded into FOLDER unless they are there, and are not installed. Their text belongs to its
authors, under the licence in each package's /usr/share/doc/PACKAGE/copyright, so the file is not for distribution.
"""

import argparse
import gzip
import re
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

# Each package, and which of its files hold text.
PACKAGES = {
    "linux-doc-6.1": r"/_sources/.*\.txt$",  # the Linux kernel's documentation, by its developers
    "python3.11-doc": r"/_sources/.*\.txt$",  # Python's documentation, by the Python Software Foundation
    "perl-doc": r"\.pod$",  # Perl's documentation, by Larry Wall and the Perl 5 Porters
    "dict-gcide": r"\.dict\.dz$",  # the GNU Collaborative International Dictionary of English
    "dict-wn": r"\.dict\.dz$",  # WordNet, by Princeton University
    "dict-foldoc": r"\.dict\.dz$",  # the Free On-line Dictionary of Computing, edited by Denis Howe
}
# A blank line, or a WordNet headword, which alone starts at the margin before an indented part of speech.
PARAGRAPH_END = re.compile(r"\n\s*\n|\n(?=\S.*\n {4}(?:n|v|adj|adv) 1: )")
ROW_GROUP_ROWS = 100_000


def documents(folder: Path, package: str) -> Iterator[tuple[str, str]]:
    if not any(folder.glob(f"{package}_*.deb")):
        subprocess.run(["apt-get", "download", package], cwd=folder, check=True)
    command = ["dpkg-deb", "--fsys-tarfile", str(next(folder.glob(f"{package}_*.deb")))]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as unpack, tarfile.open(None, "r|", unpack.stdout) as tar:
        for member in tar:
            if member.isfile() and re.search(PACKAGES[package], member.name) and (file := tar.extractfile(member)):
                data = gzip.decompress(file.read()) if member.name.endswith(".dz") else file.read()
                yield member.name.removeprefix("."), data.decode(errors="replace").replace("\0", "")


def paragraphs(folder: Path) -> pa.Table:
    rows = [
        {"package": package, "document": name, "paragraph": number, "body": " ".join(words)}
        for package in PACKAGES
        for name, text in documents(folder, package)
        for number, words in enumerate(filter(None, map(str.split, PARAGRAPH_END.split(text))), 1)
    ]
    return pa.Table.from_pylist(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out")
    parser.add_argument("--packages", type=Path, help="keep the packages in this folder")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        table = paragraphs(args.packages or Path(scratch))
    pq.write_table(table, args.out, compression="zstd", row_group_size=ROW_GROUP_ROWS)


if __name__ == "__main__":
    main()
