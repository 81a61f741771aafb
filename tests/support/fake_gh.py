"""Stands in for GitHub's `gh` command. The pull requests and comments are in the JSON file that FAKE_GITHUB names."""

import json
import os
import shutil
import subprocess
import sys
from argparse import ArgumentParser
from pathlib import Path

parser = ArgumentParser()
parser.add_argument("words", nargs="+")
for option in "-X", "-f", "-F", "--jq", "--pattern", "--dir":
    parser.add_argument(option)
for switch in "--paginate", "--silent":
    parser.add_argument(switch, action="store_true")
given = parser.parse_intermixed_args()
state_file = Path(os.environ["FAKE_GITHUB"])
state = json.loads(state_file.read_text())

if given.words[:2] == ["run", "download"]:
    artifacts = list((state_file.parent / "artifacts").glob(given.pattern))
    for artifact in artifacts:
        shutil.copytree(artifact, Path(given.dir, artifact.name))
    sys.exit(not artifacts)

body = given.F and Path(given.F.removeprefix("body=@")).read_text()
match given.X or "GET", given.words[1].removeprefix("repos/team/nets/").split("/"):
    case "GET", ["pulls"]:
        answer = [pull for pull in state["pulls"] if given.f == f"head={pull['head']['label']}"]
    case "GET", ["issues", "7", "comments"]:
        answer = state["comments"]
    case "POST", ["issues", "7", "comments"]:
        state["comments"].append({"id": len(state["comments"]), "user": {"login": "github-actions[bot]"}, "body": body})
    case "PATCH", ["issues", "comments", number]:
        state["comments"][int(number)]["body"] = body
    case _:
        sys.exit("gh: Not Found (HTTP 404)")
state_file.write_text(json.dumps(state))
if given.jq:
    subprocess.run(["jq", "-r", given.jq], input=json.dumps(answer), text=True, check=True)
