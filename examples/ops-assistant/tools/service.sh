# Sets $service from {"service":"checkout"} on standard input. The schema admits only a plain name, never a path.
read -r arguments
service=${arguments#*:\"}
service=${service%\"*}
if [ ! -d "data/$service" ]; then
    echo "there is no service called $service" >&2
    exit 1
fi
