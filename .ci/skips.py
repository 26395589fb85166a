"""Read JUnit reports for the tests that were skipped and ran in none of them.

With ``--list``, print those as arguments for pytest. Otherwise fail if there are any.
"""

import sys
from xml.etree import ElementTree

listing = sys.argv[1] == "--list"
ran, skipped = set(), {}
for report in sys.argv[1 + listing :]:
    for case in ElementTree.parse(report).iter("testcase"):
        # A module that is skipped whole has its own name in place of a test's.
        module, test = (
            (case.get("classname"), f"::{case.get('name')}")
            if case.get("classname")
            else (case.get("name"), "")
        )
        file, skip = f"{module.replace('.', '/')}.py", case.find("skipped")
        if skip is None or skip.get("type") == "pytest.xfail":
            ran |= {file, file + test}
        else:
            skipped[file + test] = skip.text

never = sorted(skipped.keys() - ran)
if listing:
    print(*never, sep="\n")
    sys.exit()
for name in never:
    print(f"never ran: {name}: {skipped[name]}")
print(f"{len(skipped)} skipped somewhere, of which {len(never)} ran nowhere")
sys.exit(bool(never))
