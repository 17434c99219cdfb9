import socket
import subprocess
import sys
import urllib.request

import torch

SERVER = """
import os, socket, sys, time
if os.fork():
    sys.exit()
client, _ = socket.socket(fileno=int(sys.argv[1])).accept()
client.recv(4096)
time.sleep(12)
client.sendall(b"HTTP/1.0 200 OK\\r\\n\\r\\n" + bytes(4096))
"""
with socket.create_server(("127.0.0.1", 0)) as listener:
    number, port = listener.fileno(), listener.getsockname()[1]
    subprocess.run([sys.executable, "-c", SERVER, str(number)], pass_fds=[number], check=True)
data = bytearray(urllib.request.urlopen(f"http://127.0.0.1:{port}/weights").read())
for batch in torch.utils.data.DataLoader(torch.frombuffer(data, dtype=torch.float32), 64):
    batch.sum()
