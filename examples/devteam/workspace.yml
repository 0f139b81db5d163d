# yaml-language-server: $schema=.flowbound/schemas/workspace.json
#
# A developer, a reviewer and a tester in one repository. See README.md.
name: devteam

members:
  ada: {role: admin}

repositories:
  shop: {source: project}

models:
  # No real model: `scripted` plays back the replies below, so the story runs without a key. For a real one, write
  #   default: {provider: anthropic, model: claude-haiku-4-5, api_key_env: ANTHROPIC_API_KEY}
  default:
    provider: scripted
    replies:
      developer:
        - call: [{tool: read_file, args: {path: shop/prices.py}}]
        - call:
            - tool: edit_file
              args: {path: shop/prices.py, old: "cents - percent", new: "cents - cents * percent // 100"}
        - say: "`discounted` took the percentage off as cents. It now takes a share of the price. @reviewer, please look."
      reviewer:
        - call:
            - {tool: read_file, args: {path: .agents/skills/review/SKILL.md}}
            - {tool: search_files, args: {text: discounted}}
            - {tool: read_file, args: {path: shop/prices.py}}
        - say: The change keeps to whole cents, and its only caller is the test. @tester, please run the tests.
      tester:
        - call: [{tool: run_command, args: {command: cd shop && python3 -B check_prices.py}}]
        - say: I have asked for approval to run the tests.
        - say: "@ada, that has been decided. If the command ran, `flowbound show FLOW --json` has its output."
