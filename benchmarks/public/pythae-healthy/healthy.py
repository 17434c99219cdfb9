import torch
from pythae.models import VAE, VAEConfig
from pythae.pipelines import TrainingPipeline
from pythae.trainers import BaseTrainerConfig


def main():
    images = torch.rand(1792, 1, 28, 28)
    model = VAE(VAEConfig(input_dim=(1, 28, 28), latent_dim=16))
    config = BaseTrainerConfig(
        output_dir="runs",
        num_epochs=12,
        per_device_train_batch_size=64,
        per_device_eval_batch_size=64,
        no_cuda=True,
    )
    TrainingPipeline(model=model, training_config=config)(train_data=images[:1536], eval_data=images[1536:])


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
