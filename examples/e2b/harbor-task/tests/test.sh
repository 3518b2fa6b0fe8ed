#!/bin/bash
# shellcheck disable=SC1091
source /app/calc.sh
if [[ $(add 2 3) == 5 ]]; then echo 1; else echo 0; fi >/logs/verifier/reward.txt
