#!/bin/sh
# Reads {"a":17,"b":25} and prints the sum. The arguments have been checked against the tool's parameters.
read -r arguments
number() {
    rest=${arguments#*\""$1"\":}
    echo "${rest%%[,\}]*}"
}
echo $(($(number a) + $(number b)))
