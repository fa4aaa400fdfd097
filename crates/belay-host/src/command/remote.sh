# Answers one request on the remote host. The request follows on stdin, one escaped field a line.
#
#   prepare  makes the job's folder
#   run      runs the script, unless the job has been stopped or forgotten in the meantime
#   collect  ends whatever is left of a job that did not succeed
#   forget   removes the folders of all of the call's jobs
#
# `run` and `collect` both answer with the job's state, outputs and log.

# OpenSSH starts each session in its own process group, but a forced command may stand in between.
kill -0 "-$$" 2>/dev/null || exec setsid /bin/sh -c "$(printf %b "$belay_driver")"

field() {
  IFS= read -r belay_field || exit 1
  belay_field=$(printf '%bx' "$belay_field")
  belay_field=${belay_field%x}
}

answer() {
  printf '\nbelay-state %s\nbelay-outputs\n' "$1"
  head -c "$belay_outputs_bytes" "$belay_job/outputs" 2>/dev/null | od -An -v -tx1
  echo belay-log
  tail -c "$belay_log_bytes" "$belay_job/log" 2>/dev/null | od -An -v -tx1
  echo belay-end
  exit 0
}

boot() {
  cat /proc/sys/kernel/random/boot_id 2>/dev/null || sysctl -n kern.boottime 2>/dev/null
}

# Prints "pid group state start" for every process.
processes() {
  if [ -r /proc/self/stat ]; then
    for belay_file in /proc/[0-9]*/stat; do
      read -r belay_stat <"$belay_file" || continue
      set -- ${belay_stat##*) }
      echo "${belay_stat%% *} $3 $1 ${20}"
    done 2>/dev/null
  else
    LC_ALL=C TZ=UTC ps -A -o pid= -o pgid= -o stat= -o lstart=
  fi
}

birth() {
  processes | while read -r pid group state start; do
    [ "$pid" = "$1" ] && echo "$(boot) $start"
  done
}

members() {
  processes | while read -r pid group state start; do
    [ "$group" = "$1" ] && [ "${state#Z}" = "$state" ] && echo "$pid"
  done
}

# With its leader gone the group's number may be anyone's, unless a member bears the job's mark.
is_ours() {
  [ -n "$2" ] && [ "$(birth "$1")" = "$2" ] && return
  for belay_pid in $(members "$1"); do
    { tr '\0' '\n' <"/proc/$belay_pid/environ" || ps -Eww -o command= -p "$belay_pid" | tr ' ' '\n'; } 2>/dev/null |
      grep -Fqx "BELAY_JOB=$belay_job" && return
  done
  return 1
}

end_group() {
  for belay_signal in TERM KILL; do
    kill "-$belay_signal" "-$1" 2>/dev/null
    kill -CONT "-$1" 2>/dev/null
    belay_deadline=$(($(date +%s) + belay_grace))
    while [ "$(date +%s)" -le "$belay_deadline" ]; do
      [ -z "$(members "$1")" ] && return
      sleep 0.1 2>/dev/null || sleep 1
    done
  done
  echo "the process group $1 cannot be killed; end it by hand" >&2
  exit 1
}

# A script may answer TERM by exiting 0, which must not pass for success.
has_status() {
  [ -s "$belay_job/status" ] && [ ! -e "$belay_job/stopped" ] && read -r belay_status <"$belay_job/status"
}

field; belay_verb=$belay_field
field; belay_call=${TMPDIR:-/var/tmp}/belay-$belay_field
field; belay_job=$belay_call/$belay_field
field; belay_outputs_bytes=$belay_field
field; belay_log_bytes=$belay_field
field; belay_grace=$belay_field

# The rest are the verb's arguments. Their count comes first, so a torn request does nothing.
field; belay_count=$belay_field
set --
while [ "$#" -lt "$belay_count" ]; do
  field
  set -- "$@" "$belay_field"
done

if [ -L "$belay_call" ] || { [ -e "$belay_call" ] && [ ! -O "$belay_call" ]; }; then
  echo "$belay_call belongs to another user" >&2
  exit 1
fi

case $belay_verb in
prepare) # The argument is a directory that must exist.
  [ -d "$1" ] || answer no-directory
  { [ -O "$belay_call" ] || mkdir -m 700 "$belay_call"; } && mkdir -p "$belay_job/empty" || exit 1
  boot >"$belay_job/boot"
  answer done
  ;;
run) # The arguments are the working directory, the shell text that runs the script, and NAME=value pairs.
  # `collect` writes `stopped` and then reads `leader`, so one side always sees the other.
  echo "$$ $(birth $$)" >"$belay_job/leader" && [ ! -e "$belay_job/stopped" ] || exit 1
  : >"$belay_job/outputs"
  # The status overwrites this unfinished line, so that it can be recorded even if the disk has filled by then.
  printf '%8s' '' >"$belay_job/status" || exit 1
  belay_signalled=
  trap 'belay_signalled=1' HUP INT TERM
  (
    if [ -d "$1" ]; then CDPATH= cd -- "$1"; else cd "$belay_job/empty"; fi || exit
    belay_runner=$2
    shift 2
    unset BELAY_KEY
    export "BELAY_JOB=$belay_job" "BELAY_OUTPUT=$belay_job/outputs" "$@"
    exec /bin/sh -c "$belay_runner"
  ) </dev/null >>"$belay_job/log" 2>&1
  belay_status=$?
  [ -n "$belay_signalled" ] && [ "$belay_status" != 0 ] && exit 1
  echo "$belay_status" 1<>"$belay_job/status"
  has_status && answer "exited $belay_status"
  ;;
collect)
  [ -d "$belay_job" ] || answer cut-off
  has_status || : >"$belay_job/stopped"
  has_status && [ "$belay_status" = 0 ] && answer "exited 0"
  if [ -s "$belay_job/leader" ]; then
    read -r belay_leader belay_birth <"$belay_job/leader"
    is_ours "$belay_leader" "$belay_birth" && end_group "$belay_leader"
  elif [ "$(boot)" = "$(cat "$belay_job/boot")" ]; then
    answer not-started
  fi
  has_status && answer "exited $belay_status"
  answer cut-off
  ;;
forget)
  rm -rf "$belay_call" && answer done
  ;;
esac
exit 1
