# The same question, put to overlapping subsets in place of prefixes. Flags allow that, because
# any of them can be given without the others.
#
#   ksect bisect configs/interacting/pooled.yaml
source: project
patches: flags.txt
test:
  command: python export.py $(cat "$KSECT_SUBSET")
expect:
  contains: "rows changed: 0"
search:
  strategy: pooled
