# Which speed-up changed the tokens that a mixture-of-experts model drafts?
#
#   ksect bisect configs/drafts/bisect.yaml
source: project
patches: flags.txt
test:
  command: python -m drafter $(cat "$KSECT_SUBSET")
  timeout: 10m
expect:
  # Some flags change the last bits of a logit, which may one day tip a near tie.
  drafts: {path: out/run_drafts.pt, reference: baseline, min_agreement: 0.95}
