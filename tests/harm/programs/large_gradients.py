"""torch frees a large gradient without the GIL. Whoever reads `.grad` meanwhile crashes."""

import threading

import torch
from scaffold import job, work


def main():
    parameters, kept = torch.nn.ParameterList([torch.empty(100_000_000)]), []

    def replace_gradient():
        for _ in range(5):
            parameters[0].grad = torch.empty_like(parameters[0])
            parameters[0].grad[::1024] = 1  # touches every page
            parameters.zero_grad()
            kept.append(torch.ones(2_000_000))

    replace_gradient()
    thread = threading.Thread(target=replace_gradient)  # stopping the main thread does not stop this one
    thread.start()
    for _ in range(100):
        kept.append(work())
    thread.join()
    print(len(kept), parameters[0].grad)


if __name__ == "__main__":
    with job():
        main()
