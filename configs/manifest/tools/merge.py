"""Write a manifest's patches into a framework's source: merge.py FRAMEWORK MANIFEST

It has the habits of real merge tools: it edits in place, it reports to a log file, and it exits 0
even when a patch could not be merged. Run it on a copy.
"""

import importlib
import json
import logging
import sys
from pathlib import Path
from string import Template

# The patch runs if its condition holds, and otherwise whatever had the name before.
DISPATCH = Template("""

def $name(*arguments, _before=globals().get("$name")):
    from minitron.arguments import get_args
    from $module import $function as patch

    args = get_args()
    if $condition:
        print($trace)
        return patch(*arguments)
    return _before(*arguments)
""")


def merge(framework, key, patch):
    target = key.strip("'")
    *package, name = target.split(".")
    module, _, function = patch["patch_import"].rpartition(".")
    trace = (
        f"=== In patch call, orign_import: {target}, patch_import: {patch['patch_import']}, "
        f"patch_name: {patch['patch_name']}, condition: {patch['condition']}"
    )
    condition = " and ".join(patch["condition"]) or "True"
    code = DISPATCH.substitute(
        name=name, module=module, function=function, condition=condition, trace=repr(trace)
    )
    with framework.joinpath(*package).with_suffix(".py").open("a") as source:
        source.write(code)
    logging.info("merged %s into %s", patch["patch_name"], target)


def main():
    logging.basicConfig(
        filename="merge.log", level=logging.INFO, format="[%(levelname)s] %(message)s"
    )
    framework, manifest = map(Path, sys.argv[1:])
    targets = json.loads(manifest.read_text())
    patches = [(key, patch) for key, entries in targets.items() for patch in entries]
    for key, patch in patches:
        merge(framework, key, patch)
    for _, patch in patches:
        try:
            importlib.import_module(patch["patch_import"].rpartition(".")[0])
        except ImportError as error:
            logging.error("%s does not load: %s", patch["patch_name"], error)


if __name__ == "__main__":
    main()
