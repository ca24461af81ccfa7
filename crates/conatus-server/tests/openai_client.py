"""Drives a server with OpenAI's own client. Its arguments are the base URL and the token."""

import sys
from collections.abc import Callable

import openai
from openai.types.chat import ChatCompletionMessageParam


def fails(kind: type[openai.APIError], code: str, action: Callable[[], object]) -> None:
    try:
        action()
    except kind as error:
        assert error.code == code, error
    else:
        raise AssertionError(f"there was no {code} error")


def main(base_url: str, token: str) -> None:
    client = openai.OpenAI(base_url=base_url, api_key=token, _strict_response_validation=True)
    completions = client.chat.completions
    assert [model.id for model in client.models.list()] == ["ops", "echo", "cut"]
    assert client.models.retrieve("echo").id == "echo"

    history: list[ChatCompletionMessageParam] = [{"role": "user", "content": "one ✓"}]
    plain = completions.create(model="echo", messages=history, temperature=0)
    assert (plain.choices[0].message.content, plain.choices[0].finish_reason) == ("one ✓", "stop")

    longer: list[ChatCompletionMessageParam] = [
        *history,
        {"role": "assistant", "content": "two"},
        {"role": "user", "content": "three\nfour"},
    ]
    with completions.stream(model="echo", messages=longer, stream_options={"include_usage": True}) as stream:
        pieces = [event.delta for event in stream if event.type == "content.delta"]
        whole = stream.get_final_completion()
    assert len(pieces) > 2
    assert "".join(pieces) == whole.choices[0].message.content == "one ✓ | two | three\nfour"
    assert whole.usage and whole.usage.total_tokens == whole.usage.prompt_tokens + whole.usage.completion_tokens > 0

    waiting = completions.create(model="ops", messages=history)
    assert "waiting for a person's approval" in (waiting.choices[0].message.content or "")

    fails(openai.InternalServerError, "failed", lambda: completions.create(model="cut", messages=history))
    fails(openai.APIError, "failed", lambda: list(completions.create(model="cut", messages=longer[2:], stream=True)))
    fails(openai.NotFoundError, "not_found", lambda: completions.create(model="none", messages=history))
    fails(openai.BadRequestError, "unsupported_field", lambda: completions.create(model="echo", messages=history, n=2))
    fails(openai.AuthenticationError, "unauthorized", client.with_options(api_key="wrong").models.list)


if __name__ == "__main__":
    main(*sys.argv[1:])
