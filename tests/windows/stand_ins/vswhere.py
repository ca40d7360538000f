"""List the instances in instances.json by vswhere's rules, which hide some unless asked."""

import json
import sys
from pathlib import Path

INVALID_PARAMETER = 87

products = ["Community", "Professional", "Enterprise"]
switches = set()
output_format = "text"
arguments = sys.argv[1:]
while arguments:
    option = arguments.pop(0)
    if option == "-products" and arguments:
        products = [arguments.pop(0).rpartition(".")[2]]
    elif option == "-format" and arguments:
        output_format = arguments.pop(0)
    elif option in ("-all", "-prerelease", "-utf8"):
        switches.add(option)
    else:
        print(f"Error 0x57: Unknown parameter: {option.lstrip('-')}")
        sys.exit(INVALID_PARAMETER)

instances = [
    instance
    for instance in json.loads(Path(__file__).with_name("instances.json").read_text())
    if products == ["*"] or instance["productId"].rpartition(".")[2] in products
    if "-prerelease" in switches or not instance["isPrerelease"]
    if "-all" in switches or instance["isComplete"]
]
if output_format == "json":
    text = json.dumps(instances, indent=2, ensure_ascii=False)
else:
    text = "\n".join(f"installationPath: {each['installationPath']}" for each in instances)
sys.stdout.buffer.write(text.encode("utf-8" if "-utf8" in switches else "cp437", "replace"))
