import torch
from transformers import AutoModelForCausalLM

torch.set_num_threads(1)
torch.manual_seed(3)

PROMPT_TOKENS, ANSWER_TOKENS, CANDIDATES = 500, 12, 8


def draw_candidates(vocabulary):
    prompt = torch.randint(0, vocabulary, (1, PROMPT_TOKENS)).expand(CANDIDATES, -1)
    answers = torch.randint(0, vocabulary, (CANDIDATES, ANSWER_TOKENS))
    return torch.cat([prompt, answers], dim=1)


@torch.inference_mode()
def answer_log_probs(model, input_ids):
    logits = model(input_ids=input_ids, use_cache=False, logits_to_keep=ANSWER_TOKENS + 1).logits
    log_probs = logits[:, -ANSWER_TOKENS - 1 : -1].log_softmax(dim=-1)
    return log_probs.gather(2, input_ids[:, -ANSWER_TOKENS:, None]).sum(dim=(1, 2))


def main():
    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()
    candidates = draw_candidates(model.config.vocab_size)
    scores = answer_log_probs(model, candidates)
    for rank, index in enumerate(scores.argsort(descending=True).tolist(), 1):
        print(f"{rank}. candidate {index}: {scores[index]:.2f}")


if __name__ == "__main__":
    main()
