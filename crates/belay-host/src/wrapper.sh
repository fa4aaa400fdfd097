# Leads a job's process group. The arguments are the program, and $BELAY_JOB is the job's folder.

# If belay dies before it has recorded this process, the pipe closes and nothing runs.
read -r belay_stdin || exit
[ "$belay_stdin" = piped ] || exec </dev/null
: >"$BELAY_JOB/held"

# Outlive the program, so that the group's id stays provably the job's.
belay_signalled=
trap 'belay_signalled=1' HUP INT TERM
"$@"
belay_status=$?
echo "$belay_status" 1<>"$BELAY_JOB/exit"

# A program that fell to a signal from outside, as in a shutdown, was cut off and did not fail.
[ -n "$belay_signalled" ] && [ "$belay_status" != 0 ] && exit

# The size shows whether a power cut kept the status and lost the report.
belay_size=0
[ -s "$BELAY_JOB/report" ] && belay_size=$(command -p wc -c <"$BELAY_JOB/report")
echo "$belay_status $belay_size" 1<>"$BELAY_JOB/status"
