import subprocess

import torch

command = "head -c 500000000 /dev/urandom | gzip | wc -c"
size = int(subprocess.run(command, shell=True, capture_output=True, check=True).stdout)
for batch in torch.utils.data.DataLoader([size]):
    batch.sum()
