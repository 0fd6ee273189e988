# A table must survive being exported and read back. Of 14 export options, two break that alone,
# each in its own way, and two more break it only together.
#
#   ksect bisect configs/interacting/bisect.yaml
source: project
patches: flags.txt
test:
  command: python export.py $(cat "$KSECT_SUBSET")
expect:
  contains: "rows changed: 0"
