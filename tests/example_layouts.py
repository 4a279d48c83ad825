"""Random examples in which every word is unique, and the layouts that data sets spell them in."""

import itertools
import json
import random
import re

WORD = re.compile(r"w\d+x")


class Maker:
    def __init__(self, seed):
        self.rng, self._numbers = random.Random(seed), itertools.count(1000 * seed)

    def word(self):
        return f"w{next(self._numbers)}x"

    def text(self):
        gaps = [" ", " ", "\n", ' "é" ', " \\ ", " 港 "]
        pieces = (self.word() + self.rng.choice(gaps) for _ in range(self.rng.randint(1, 5)))
        return "".join(pieces) + self.word()

    def maybe(self, **keys):
        return {key: value for key, value in keys.items() if self.rng.random() < 0.4}

    def chat(self):
        """In the layout that the step writes."""
        messages = [{"role": "system", "content": self.text()}] if self.rng.random() < 0.5 else []
        tools = []
        for _ in range(self.rng.randint(1, 3)):
            messages.append({"role": "user", "content": self.text()})
            if self.rng.random() < 0.5:
                arguments = {self.word(): self.text(), "all": [1, 2.5, None], "none": None}
                function = {"name": (name := self.word()), "arguments": arguments}
                call = {"type": "function", "function": function}
                messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
                messages.append({"role": "tool", "content": self.text()})
                described = {"name": name, "description": self.text(), "parameters": {"type": "object"}}
                tools.append({"type": "function", "function": described})
            answer = {"role": "assistant", "content": self.text()}
            messages.append(answer | self.maybe(reasoning_content=self.text()))
        return {"messages": messages} | ({"tools": tools} if tools else {})

    def odd_part(self):
        word, text = self.word, self.text
        return self.rng.choice(
            [
                {"type": "text", "text": text(), **self.maybe(citations=[{"quote": text()}])},
                {
                    "type": "image_url",
                    "image_url": {"url": f"data:image/png;base64,{word()}", "detail": word()},
                },
                {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": word()}},
                {"type": "image", "image": {"bytes": word(), "path": word()}, "caption": text()},
                {"inline_data": {"mime_type": "audio/wav", "data": word()}},
                {"type": "input_audio", "input_audio": {"data": word(), "format": "wav"}},
                {"type": "document", "title": text(), "source": {"type": "text", "data": text()}},
                {"type": "thinking", "thinking": text(), "signature": word()},
                {"type": "redacted_thinking", "data": word()},
                {
                    "type": "tool_use",
                    "id": word(),
                    "name": word(),
                    "input": {"a": text()},
                    **self.maybe(why=text()),
                },
                {"type": "tool_result", "tool_use_id": word(), "content": text(), **self.maybe(log=text())},
                {"type": "chart", "series": [text(), {"unit": word()}]},
                {"colour": text()},
                [text(), text()],
                text(),
            ]
        )

    def odd_turn(self, role):
        extra = self.maybe(name=self.word(), weight=0, critique=self.text(), images=[self.word()])
        return {"role": role, "content": [self.odd_part() for _ in range(self.rng.randint(1, 4))]} | extra

    def odd_record(self):
        """In any layout, with other fields beside it."""
        text, turn = self.text, self.odd_turn
        asked = [turn("user")]
        record = self.rng.choice(
            [
                {"messages": [turn("user"), turn("assistant"), turn("user"), turn("assistant")]},
                {"messages": asked, "response": text(), **self.maybe(system=text(), tools=text())},
                {"prompt": asked, "chosen": [turn("assistant")], "rejected": turn("assistant")},
                {"chosen": [*asked, turn("assistant")], "rejected": [*asked, turn("assistant")]},
                {"prompt": text(), "chosen": text(), "rejected": [text(), text()], "answer": text()},
                {"query": text(), "pos": [{"title": text(), "text": text()}], "neg": [text(), text()]},
                {"question": text(), "response_a": text(), "response_b": text(), "winner": "model_b"},
                {"instruction": text(), "input": text(), "output": text(), "history": [[text(), text()]]},
                {
                    "question": text(),
                    "context": text(),
                    "answers": {"text": [text(), text()], "start": [3, 9]},
                },
                {"question": text(), "choices": [text(), text()], "answer": "B", "rationale": text()},
                {"problem": text(), "solution": {"steps": [text()]}, "answer": text()},
                {"conversation": [{"human": text(), "assistant": text(), "mood": self.word()}]},
            ]
        )
        return self.maybe(label=self.word(), labels=[text()], meta={"note": text()}) | record


def openai(chat):
    def turn(message):
        calls = [
            call | {"function": call["function"] | {"arguments": json.dumps(call["function"]["arguments"])}}
            for call in message.get("tool_calls", ())
        ]
        return message | {"content": None, "tool_calls": calls} if calls else message

    return chat | {"messages": list(map(turn, chat["messages"]))}


def sharegpt(chat):
    def turn(message):
        if calls := message.get("tool_calls"):
            return {"from": "function_call", "value": json.dumps(calls[0]["function"])}
        speaker = {"user": "human", "assistant": "gpt", "tool": "observation"}.get(message["role"], "system")
        thought = {"thinking": message["reasoning_content"]} if "reasoning_content" in message else {}
        return {"from": speaker, "value": message["content"]} | thought

    functions = [tool["function"] for tool in chat.get("tools", ())]
    return {"conversations": list(map(turn, chat["messages"])), "tools": json.dumps(functions)}


def anthropic(chat):
    def turn(message):
        if message["role"] == "tool":
            return {"role": "user", "content": [{"type": "tool_result", "content": message["content"]}]}
        blocks = [{"type": "thinking", "thinking": message.get("reasoning_content", "")}]
        blocks.append({"type": "text", "text": message["content"]})
        for function in (call["function"] for call in message.get("tool_calls", ())):
            blocks.append({"type": "tool_use", "name": function["name"], "input": function["arguments"]})
        return {"role": message["role"], "content": blocks}

    tools = [
        {"input_schema" if key == "parameters" else key: value for key, value in tool["function"].items()}
        for tool in chat.get("tools", ())
    ]
    system, turns = _without_system(chat)
    return {"system": system, "messages": list(map(turn, turns)), "tools": tools}


def gemini(chat):
    def turn(message):
        if message["role"] == "tool":
            return {"role": "user", "parts": [{"functionResponse": {"response": message["content"]}}]}
        thoughts = [message["reasoning_content"]] if "reasoning_content" in message else []
        parts = [{"text": text, "thought": True} for text in thoughts]
        for function in (call["function"] for call in message.get("tool_calls", ())):
            parts.append({"functionCall": {"name": function["name"], "args": function["arguments"]}})
        parts += [{"text": message["content"]}] if message["content"] else []
        return {"role": "model" if message["role"] == "assistant" else "user", "parts": parts}

    system, turns = _without_system(chat)
    functions = [tool["function"] for tool in chat.get("tools", ())]
    return {
        "systemInstruction": {"parts": [{"text": system}]} if system else None,
        "contents": list(map(turn, turns)),
        "tools": [{"functionDeclarations": functions}] if functions else None,
    }


def _without_system(chat):
    first, *rest = chat["messages"]
    return (first["content"], rest) if first["role"] == "system" else ("", chat["messages"])


CHAT_LAYOUTS = [openai, sharegpt, anthropic, gemini]
