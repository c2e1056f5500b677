"""Lists the tools with the Python SDK, makes some calls, and prints what came back as JSON.

Usage: client.py legacy|modern URL KEY '{"TOOL": ARGUMENTS, …}'
"""

import asyncio
import json
import sys

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client


async def main(era: str, url: str, key: str, calls: str) -> None:
    http = httpx2.AsyncClient(headers={"Authorization": f"Bearer {key}"}, timeout=60)
    transport = streamable_http_client(url, http_client=http)
    async with http, Client(transport, mode="legacy" if era == "legacy" else "auto") as client:
        tools = [tool.name for tool in (await client.list_tools()).tools]
        results = {
            name: (await client.call_tool(name, arguments)).model_dump(by_alias=True, mode="json")
            for name, arguments in json.loads(calls).items()
        }
    print(json.dumps({"tools": tools, "results": results}))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
