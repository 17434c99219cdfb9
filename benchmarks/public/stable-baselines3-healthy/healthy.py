import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env


def main():
    environments = make_vec_env("CartPole-v1", n_envs=4, seed=0)
    agent = PPO("MlpPolicy", environments, n_steps=128, n_epochs=4, seed=0, device="cpu", verbose=1)
    agent.learn(total_timesteps=10_240)


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
