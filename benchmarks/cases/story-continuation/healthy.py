import torch
from transformers import LlamaConfig, LlamaForCausalLM

VOCABULARY = 512


def main():
    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=4,
        num_attention_heads=4,
        head_dim=128,
        max_position_embeddings=128,
        eos_token_id=None,
        pad_token_id=0,
    )
    model = LlamaForCausalLM(config).eval()
    for index in range(3):
        prompts = torch.randint(1, VOCABULARY, (128, 16))
        stories = model.generate(
            prompts, attention_mask=torch.ones_like(prompts), max_new_tokens=40, do_sample=True
        )
        print(f"batch {index}: {stories.numel()} tokens, {len(stories.unique())} distinct")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
