#!/bin/bash
sed -i "s/ - / + /" /app/calc.sh
