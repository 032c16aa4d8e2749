"""The public Rust API is that of snapshots/api.txt. `UPDATE_API=1 pytest -k api` records a new one.

Lines may be added. One that changes or goes may break someone's program.
"""

import html
import os
import re

from toolchain import ROOT, rust

SNAPSHOT = ROOT / "snapshots/api.txt"
SIGNATURE = r'<pre class="rust item-decl">.*?</pre>|<h[34] class="code-header">.*?</h[34]>'

SECTIONS = r'id="(?:trait-implementations|synthetic-implementations|blanket-implementations)"'


def signatures(part):
    for found in re.findall(SIGNATURE, part, re.DOTALL):
        found = re.sub(r"<summary.*?</summary>|<[^>]*>", "", found.replace("<div", " <div"))
        line = " ".join(html.unescape(found).split())
        yield line.replace("( ", "(").replace(", )", ")").removesuffix(",")


def promises(page):
    """An item's declaration, its methods, and the traits that it has."""
    own, *implementations = re.split(SECTIONS, page.split('id="blanket-implementations"')[0])
    yield from (line for line in signatures(own) if not line.startswith("impl"))
    for part in implementations:
        for line in signatures(part):
            is_incidental = re.match(r"impl\S* (!|Freeze|Unsafe|\w*Unwind|Unpin|Structural)", line)
            if line.startswith("impl") and not is_incidental:
                yield line


def test_the_public_api_is_as_recorded(tmp_path):
    crates = ["graphshot", "graphshot_runtime"]
    source = "".join(f"pub mod {name} {{ pub use ::{name}::*; }}" for name in crates)
    rust("rustdoc", source, tmp_path)
    lines = set()
    for page in tmp_path.glob("user/*/*.*.html"):
        name = page.name.split(".")[1]
        lines.add(f"{page.parent.name}::{name}")
        if page.parent.name == "graphshot" and name not in ("f16", "bf16"):
            lines.update(f"graphshot::{name}: {line}" for line in promises(page.read_text()))
    if os.environ.get("UPDATE_API"):
        SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(lines)))
    recorded = set(SNAPSHOT.read_text().splitlines())
    assert sorted(recorded - lines) == [], "these were promised"
    assert sorted(lines - recorded) == [], "these are new; record them with UPDATE_API=1"
