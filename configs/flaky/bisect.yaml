# An unseeded statistical test: it sometimes fails when all is well, and sometimes passes when
# not. Which flag biases the estimate?
#
#   ksect bisect configs/flaky/bisect.yaml
source: project
patches: flags.txt
test:
  command: python estimate_pi.py $(cat "$KSECT_SUBSET")
search:
  flaky: true
  confidence: 0.999
