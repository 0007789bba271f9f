"""What a user would write instead: FastAPI around padasip, storing nothing. Also an echo, which is the floor."""

import contextlib
import socket
import sys

import msgspec
import numpy as np
import padasip
import uvicorn
from fastapi import FastAPI, WebSocket, WebSocketDisconnect

app = FastAPI()


@app.websocket("/padasip")
async def learn(websocket: WebSocket) -> None:
    await websocket.accept()
    rls = padasip.filters.FilterRLS(n=5, mu=1.0, w="zeros")
    with contextlib.suppress(WebSocketDisconnect):
        while True:
            sample = msgspec.json.decode(await websocket.receive_text())
            x = np.array([*sample["u"], 1.0])
            yhat = float(rls.predict(x))
            rls.adapt(sample["y"][0], x)
            await websocket.send_text(msgspec.json.encode({"type": "predictions", "yhat": [[yhat]]}).decode())


@app.websocket("/echo")
async def echo(websocket: WebSocket) -> None:
    await websocket.accept()
    with contextlib.suppress(WebSocketDisconnect):
        while True:
            await websocket.send_text(await websocket.receive_text())


if __name__ == "__main__":
    config = uvicorn.Config(app, log_level="error", ws_per_message_deflate=False)
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
