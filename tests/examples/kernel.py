# Drives one Deno kernel as Jupyter does. Each line of stdin is {"run": code} or {"stop": true}, and
# each line of stdout is a message from the kernel, or says that it has died.
import json
import queue
import sys
import threading

from jupyter_client.manager import start_new_kernel

manager, client = start_new_kernel(kernel_name="deno", stdout=sys.stderr)


def relay():
    while manager.is_alive():
        try:
            print(json.dumps(client.get_iopub_msg(timeout=0.1)["content"]), flush=True)
        except queue.Empty:
            pass
    print(json.dumps({"ename": "Error", "evalue": "The kernel died"}), flush=True)


threading.Thread(target=relay, daemon=True).start()
for line in sys.stdin:
    order = json.loads(line)
    if "run" in order:
        client.execute(order["run"])
    else:
        manager.interrupt_kernel()
manager.shutdown_kernel(now=True)
