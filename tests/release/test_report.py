import json
import re

import pytest

from helpers import CPU, CU128, CU130, append_to, in_browser

HOSTILE = "<script>document.title = 'run'</script> <img src=x> | *a* `b` [c](d)"
# What a browser makes of the page, in a frame of a phone's width.
INSPECTOR = """
<iframe src="wheelhouse/report.html" width="400" onload="look(this.contentDocument)"></iframe>
<script>
function look(page) {
  const all = selector => [...page.querySelectorAll(selector)];
  const cell = all("tbody").find(body => body.querySelector("a").textContent == "CU130");
  document.body.textContent = JSON.stringify({
    foreign: all("script, img, link, iframe").length,
    overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    brokenLinks: all("a").filter(link => !page.getElementById(link.hash.slice(1))).length,
    colours: new Set(all("td").map(td => getComputedStyle(td).backgroundColor)).size,
    rows: [...cell.rows].map(row => [...row.querySelectorAll("td")].map(td => td.innerText)),
  });
}
</script>
"""


@pytest.fixture
def reported(gpuwheel, house, testify):
    testify()
    testify(arch="sm_80", status="failed", ops=(), reason=HOSTILE, log=f"</pre>{HOSTILE}")
    testify(cell_id=CU128, status="degraded")
    append_to(house.out / CPU / "build.log", "line\n" * 100_000 + "the last words")
    result = gpuwheel("report", "--json")
    assert (result.status, result.json["passed"]) == (0, False)
    return house.out


def test_markdown_has_a_row_for_each_cell_and_keeps_text_as_text(reported):
    text = (reported / "report.md").read_text()
    assert "| CUDA | Gate | Size | T4, T4G (sm_75) | A100 (sm_80) |" in text
    (row,) = (line for line in text.splitlines() if line.startswith(f"| {CU130} |"))
    assert re.search(r"refused \| [\d.]+ kB \| not-run \| failed( \| not-run){2} \| passed", row)
    assert "| linux-x86_64-rocm6.4 | refused | missing |" in text
    assert r"\<img src=x\> \| \*a\* \`b\` \[c\](d)" in text


@pytest.mark.parametrize("page", ["report.md", "report.html"])
def test_report_says_what_was_loaded_and_why_the_rest_was_not(gpuwheel, house, page):
    loads = {
        CPU: {"status": "loaded", "glibc": "2.28", "python": "3.12.1", "libraries": ["a.so"]},
        CU130: {"status": "not-loaded", "reason": "It had no network."},
    }
    for cell_id, load in loads.items():
        path = house.out / cell_id / "build.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | {"load": load}))
    gpuwheel("report")
    text = (house.out / page).read_text()
    assert "1 library loaded: glibc 2.28, Python 3.12.1" in text
    assert "not loaded: It had no network." in text
    assert "not loaded: its build record has no account of a load" in text


def test_page_has_the_end_of_a_long_log(reported):
    page = (reported / "report.html").read_text()
    assert ("the last words" in page, len(page) < 200_000) == (True, True)


def test_empty_wheelhouse_is_reported_too(gpuwheel, house):
    assert "refuses 10 of 10 cells" in gpuwheel("report", "--out", "absent").out


def test_cpu_and_unpromised_gpu_get_columns(gpuwheel, house, testify):
    house.add_evidence(CPU)
    testify(arch="sm_110")
    gpuwheel("report")
    text = (house.out / "report.md").read_text()
    assert "| CPU | Gate | Size | CPU |" in text
    assert re.search(rf"\| {CPU} \| passed \| [\d.]+ kB \| passed \|", text)
    assert "| RTX 5090 (sm_120) | sm_110 |" in text


@pytest.mark.system
def test_page_in_a_browser(reported, tmp_path):
    (tmp_path / "look.html").write_text(INSPECTOR.replace("CU130", CU130))
    dom = in_browser((tmp_path / "look.html").as_uri(), tmp_path / "profile")
    seen = json.loads(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1])
    int_mm, *_, grouped_mm = seen.pop("rows")
    assert int_mm[:5] == ["not run", "failed", "not run", "not run", "passed\nlt"]
    assert grouped_mm[0] == ""
    assert seen == {"foreign": 0, "overflows": False, "brokenLinks": 0, "colours": 4}
