"""The part of a job script that carries a run through time limits, crashes, failed nodes and preemption.

A job that can still act submits the next itself. One that Slurm stops is requeued by Slurm, under the same id.
"""

import math

from llmplan.catalogs.trainers.launching import Launch
from llmplan.engine.prediction import Prediction

TIME_MARGIN = 1.1  # on the slow end of the range
# A run that is at least this likely to meet a failure gets a chain, even if one job could hold it.
LEAST_EXPECTED_FAILURES = 0.05
# Retries allowed: so many for each failure that the plan expects, and some for preemption, which it doesn't.
_RETRIES_PER_FAILURE = 3
_SPARE_RETRIES = 10

_BEFORE = """\
max_jobs={max_jobs}  # that run to the time limit
max_retries={max_retries}  # after a crash, a failed node or preemption
max_idle_jobs=3  # in a row, stopped before they saved anything
job_number=${{LLMPLAN_JOB_NUMBER:-1}}
retries=$((${{LLMPLAN_RETRIES:-0}} + ${{SLURM_RESTART_COUNT:-0}}))
give_up() {{
  echo "$1, so no further job is submitted. Submit this script again to go on." >&2
  exit "${{2:-1}}"
}}

# A job that dies with its node leaves no word, so each notes where it began.
began_at=$(last_checkpoint)
idle_jobs=0
if ((job_number > 1 || retries > 0)) && [[ -s $CHECKPOINTS/.chain ]]; then
  read -r idle_before earlier_start <"$CHECKPOINTS/.chain"
  if [[ $earlier_start == "$began_at" ]]; then idle_jobs=$((idle_before + 1)); fi
fi
echo "$idle_jobs $began_at" >"$CHECKPOINTS/.chain"
if ((retries > max_retries)); then give_up "It has been retried $max_retries times"; fi
if ((idle_jobs >= max_idle_jobs)); then give_up "$idle_jobs jobs in a row saved no checkpoint"; fi

out_of_time=0
on_time_warning() {{
  out_of_time=1
  {stop}
}}
trap on_time_warning USR1
trap true TERM  # Slurm is stopping the job: stay long enough to see why

{srun} bash -c 'echo $$ >"$CHECKPOINTS/.launcher-$SLURM_NODEID" && exec "$@"' launcher \\
  {command} &
step=$!
status=0
wait "$step" || status=$?
if ((out_of_time && status > 128)); then  # the signal cut the wait short
  status=0
  wait "$step" || status=$?
fi
"""
_SIGNAL_WORKERS = """\
# The launcher would kill its workers too soon to save, so they are signalled directly.
  srun --overlap bash -c 'pkill -TERM -P "$(cat "$CHECKPOINTS/.launcher-$SLURM_NODEID")"' || true"""
_SIGNAL_PROGRAM = """srun --overlap bash -c 'kill -TERM "$(cat "$CHECKPOINTS/.launcher-$SLURM_NODEID")"' || true"""
_STOP_STEP = 'kill -TERM "$step" || true'
_AFTER = """
trap '' TERM  # Slurm signals every process of a job that it stops, and the commands below must outlive that
state=$(scontrol show job "{this_job}" || true)
if [[ $state == *" PreemptTime="[0-9]* ]] && ((status != 0 || out_of_time)); then
  scontrol requeue "{this_job}" || true  # some sites cancel a preempted job; at others this is done already
  exit 1
elif [[ $state == *JobState=* && $state != *JobState=RUNNING* && $state != *Reason=TimeLimit* ]]; then
  exit "$status"  # cancelled, or requeued by Slurm after a node failed
elif ((out_of_time)); then
  if ((job_number >= max_jobs)); then give_up "Not finished after $max_jobs jobs"; fi
  if [[ $(last_checkpoint) == "$began_at" ]] && (({cannot_go_on})); then
    give_up "Time ran out with no new checkpoint" $((status ? status : 1))
  fi
  job_number=$((job_number + 1))
elif ((status != 0)); then
  if [[ $(last_checkpoint) == "$began_at" ]]; then
    give_up "Training failed with status $status before it saved a new checkpoint" "$status"
  fi
  if ((retries >= max_retries)); then give_up "Training failed again after $max_retries retries" "$status"; fi
  retries=$((retries + 1))
else
  exit 0
fi

# Options on the first sbatch line are not inherited.
same_place=(
  ${{SLURM_JOB_ACCOUNT:+"--account=$SLURM_JOB_ACCOUNT"}}
  ${{SLURM_JOB_PARTITION:+"--partition=$SLURM_JOB_PARTITION"}}
  ${{SLURM_JOB_QOS:+"--qos=$SLURM_JOB_QOS"}}
  ${{SLURM_JOB_RESERVATION:+"--reservation=$SLURM_JOB_RESERVATION"}}
)
unset SLURM_RESTART_COUNT
LLMPLAN_JOB_NUMBER=$job_number LLMPLAN_RETRIES=$retries \\
  sbatch --export=ALL --dependency="afterany:{this_job}"{same_run} "${{same_place[@]}}" "$0" "$@"
if ((!out_of_time)); then exit "$status"; fi
"""


def expected_failures(prediction: Prediction) -> float:
    """It counts them at the slow end of the range."""
    return prediction.time.high / prediction.time.reliability.mtbf_s


def chain_script(
    prediction: Prediction, launch: Launch, *, srun: str, command: str, is_array: bool, lead_s: float
) -> str:
    """A job may end `lead_s` before its limit, if it saves faster than was allowed for."""
    time = prediction.time
    reliability = time.reliability._replace(handover_s=time.reliability.handover_s + lead_s)
    slowest_training_s = time.training_s * time.high / time.seconds * TIME_MARGIN
    before = _BEFORE.format(
        max_jobs=reliability.jobs(slowest_training_s) + 1,
        max_retries=math.ceil(_RETRIES_PER_FAILURE * expected_failures(prediction)) + _SPARE_RETRIES,
        stop=(_SIGNAL_PROGRAM if launch.starter == "python" else _SIGNAL_WORKERS)
        if launch.saves_on_signal
        else _STOP_STEP,
        srun=srun,
        command=command,
    )
    # A program that is stopped, and not asked to save, always ends with a failure's status.
    return before + _AFTER.format(
        cannot_go_on="idle_jobs > 0 || status != 0" if launch.saves_on_signal else "idle_jobs > 0",
        # One task of an array has the array's own id, which Slurm would take to mean them all.
        this_job="${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID" if is_array else "$SLURM_JOB_ID",
        same_run=' --array="$SLURM_ARRAY_TASK_ID"' if is_array else "",
    )
