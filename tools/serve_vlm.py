"""Serve a small vision-language model on loopback, to try `fdjax progress propose` without a hosted one.

    pip install transformers torch torchvision num2words
    python tools/serve_vlm.py --port 8000
    fdjax progress propose DATASET --out stages.yaml --endpoint http://127.0.0.1:8000/v1 --model smolvlm

It answers one request at a time. Like larger servers, it holds the model to the request's JSON schema.
"""

import argparse
import base64
import io
import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

MODEL = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
TOKENS_PER_VALUE = 12


class Answer:
    """The schema gives the punctuation and the keys. The model chooses the values, and when a list ends."""

    def __init__(self, model: Any, tokenizer: Any, prompt: dict[str, Any], schema: dict[str, Any]) -> None:
        self._model, self._tokenizer, self._definitions = model, tokenizer, schema.get("$defs", {})
        self._output = model(**prompt, use_cache=True, logits_to_keep=1)
        self._unread = self.text = ""
        self._value(schema)

    def _value(self, schema: dict[str, Any]) -> None:
        schema = self._definitions[schema["$ref"].split("/")[-1]] if "$ref" in schema else schema
        if schema["type"] == "object":
            for index, (name, part) in enumerate(schema["properties"].items()):
                self._write(f'{", " if index else "{"}"{name}":')
                self._value(part)
            self._write("}")
        elif schema["type"] == "array":
            self._write(" [")
            for count in range(1, schema["maxItems"] + 1):
                self._value(schema["items"])
                if count == schema["maxItems"] or (
                    count >= schema["minItems"] and self._likeliest(",]") == "]"
                ):
                    break
                self._write(", ")
            self._write("]")
        elif schema["type"] == "integer":
            self._write(" ")
            self._write(self._likeliest("123456789"))
            if (digit := self._likeliest("0123456789,}")).isdigit():
                self._write(digit)
        else:
            self._write(' "')
            for _ in range(TOKENS_PER_VALUE):
                piece = self._tokenizer.decode(self._logits().argmax(), skip_special_tokens=True)
                self._write(piece.split('"')[0].replace("\\", "").replace("\n", " "))
                if '"' in piece or not piece:
                    break
            self._write('"')

    def _write(self, text: str) -> None:
        self.text += text
        self._unread += text

    def _likeliest(self, letters: str) -> str:
        return letters[int(self._logits()[self._tokenizer.convert_tokens_to_ids(list(letters))].argmax())]

    def _logits(self) -> torch.Tensor:
        if self._unread:
            tokens = self._tokenizer(self._unread, add_special_tokens=False, return_tensors="pt").input_ids
            self._output = self._model(input_ids=tokens, cache=self._output.cache)
            self._unread = ""
        return self._output.logits[0, -1]


def part_for_processor(part: dict[str, Any]) -> dict[str, Any]:
    """Only pictures that come with the request: no address is fetched."""
    if part["type"] == "text":
        return part
    encoded = part["image_url"]["url"].partition(";base64,")[2]
    return {"type": "image", "image": Image.open(io.BytesIO(base64.b64decode(encoded))).convert("RGB")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--port", type=int, default=8000)
    port = parser.parse_args().port
    processor = AutoProcessor.from_pretrained(MODEL, do_image_splitting=False)
    model = AutoModelForImageTextToText.from_pretrained(MODEL, dtype=torch.float32).eval()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            for message in request["messages"]:
                content = message["content"]
                parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
                message["content"] = list(map(part_for_processor, parts))
            prompt = processor.apply_chat_template(
                request["messages"],
                add_generation_prompt=True,
                tokenize=True,
                return_dict=True,
                return_tensors="pt",
            )
            schema = request["response_format"]["json_schema"]["schema"]
            with torch.inference_mode():
                text = Answer(model, processor.tokenizer, prompt, schema).text
            print(text, flush=True)
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(
                json.dumps({"choices": [{"message": {"role": "assistant", "content": text}}]}).encode()
            )

    with HTTPServer(("127.0.0.1", port), Handler) as server:
        print(f"Serving {MODEL} at http://127.0.0.1:{server.server_port}/v1", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
