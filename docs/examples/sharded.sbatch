#!/bin/bash
# A Slurm job array that splits a suite eight ways. A job that is requeued goes on where it stopped.
#
#   job=$(sbatch --parsable sharded.sbatch)
#   sbatch --dependency="afterany:$job" --wrap "perfkit merge shards/$job/*.json -o whole.json"
#
#SBATCH --array=1-8
#SBATCH --exclusive
#SBATCH --requeue
#SBATCH --time=01:00:00

exec perfkit run perfkit.toml --resume \
    --shard "$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT" \
    -o "shards/$SLURM_ARRAY_JOB_ID/$SLURM_ARRAY_TASK_ID.json"
