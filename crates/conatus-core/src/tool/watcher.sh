# Reads `+ ENTRY` and `- ENTRY` until the host is gone, and then kills what is still listed.
# An entry is `group:ID`, or `input:INODE` for a program that is being started and whose id is not known yet.
trap '' HUP INT QUIT TERM
listed=' '
while read -r change entry; do
    case $change$listed in
    +*) listed="$listed$entry " ;;
    -*" $entry "*) listed="${listed%% "$entry" *} ${listed#* "$entry" }" ;;
    esac
done
for entry in $listed; do
    case $entry in
    group:*) kill -s KILL -- "-${entry#group:}" ;;
    input:*)
        # The ids in the /proc of another namespace are those of other processes here.
        [ /proc/self -ef "/proc/$$" ] || continue
        pipe="pipe:[${entry#input:}]"
        ls -l /proc/[0-9]*/fd/0 | while read -r line; do
            case $line in *"$pipe"*) ;; *) continue ;; esac
            process=${line#*/proc/}
            process=${process%%/*}
            # A file's name can imitate a line of the list, so the link itself has the last word.
            [ "$(readlink "/proc/$process/fd/0")" = "$pipe" ] && kill -s KILL -- "-$process"
        done
        ;;
    esac
done
