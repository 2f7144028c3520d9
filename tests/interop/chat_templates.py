"""Templates with the behaviour of those that models come with, written for these tests."""

CHATML = r"""
{%- for m in messages -%}
  <|im_start|>{{ m['role'] ~ '\n' ~ m['content'] }}<|im_end|>{{ '\n' }}
{%- endfor -%}
{{ '<|im_start|>assistant\n' if add_generation_prompt }}
"""

DEFAULT_SYSTEM = (
    r"""
{%- if tools %}{{ tools | tojson(indent=2) }}{% endif %}
{%- if messages | map(attribute='role') | first != 'system' %}
  {%- set messages = [{'role': 'system', 'content': "You're terse."}] + messages %}
{%- endif %}"""
    + CHATML
)

# Thoughts are dropped before the last question, and the last answer always has a place for them.
THINKING = r"""
{%- set state = namespace(last_question=-1) %}
{%- for m in messages %}
  {%- if m.role == 'user' and not m.content.startswith('<tool_response>') %}
    {%- set state.last_question = loop.index0 %}
  {%- endif %}
{%- endfor %}
{%- for m in messages %}
  {%- set said, thought = [m.content, m.reasoning_content | default('')] %}
  {%- if m.role == 'assistant' and '</think>' in said %}
    {%- set parts = said.split('</think>') %}
    {%- set thought = parts[0].split('<think>')[-1].strip('\n') %}
    {%- set said = parts[-1].lstrip('\n') %}
  {%- endif %}
  {{- '<|im_start|>' + m.role + '\n' }}
  {%- if m.role == 'assistant' and loop.index0 > state.last_question and (thought or loop.last) %}
    {{- '<think>\n' + thought + '\n</think>\n\n' }}
  {%- endif %}
  {{- said + '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}
"""

LLAMA3_HEADER = r"""
{%- macro header(role) %}<|start_header_id|>{{ role }}<|end_header_id|>{{ '\n\n' }}{% endmacro %}
{{- bos_token }}"""
LLAMA3_TURNS = r"""
{%- for m in messages %}{{ header(m.role) + m.content | trim }}<|eot_id|>{% endfor %}
{%- if add_generation_prompt %}{{ header(role='assistant') }}{% endif %}"""
LLAMA3 = LLAMA3_HEADER + LLAMA3_TURNS
LLAMA3_DATED = (
    LLAMA3_HEADER
    + r"""
{%- if date_string is not defined %}
  {%- set date_string = strftime_now('%d %b %Y') if strftime_now is defined else '01 Jan 2024' %}
{%- endif %}
{{- header('system') }}Date: {{ date_string + '\n\n' }}
{%- if messages[0].role == 'system' %}
  {{- messages[0].content | trim }}
  {%- set messages = messages[1:] %}
{%- endif %}<|eot_id|>"""
    + LLAMA3_TURNS
)

TAKING_TURNS = r"""
{%- set rules = messages[0].content if messages[0].role == 'system' else none %}
{%- set turns = messages if rules is none else messages[1:] %}
{%- for i in range(turns | length) if turns[i].role != ['user', 'assistant'][i % 2] %}
  {{- raise_exception('take turns') }}
{%- endfor %}"""

LLAMA2 = (
    TAKING_TURNS
    + r"""
{%- for i in range(turns | length) %}
  {%- set text = turns[i].content %}
  {%- if i == 0 and rules is string %}
    {%- set text = '<<SYS>>\n' + rules + '\n<</SYS>>\n\n' + text %}
  {%- endif %}
  {%- if i is even %}{{ bos_token }}[INST] {{ text.strip() }} [/INST]
  {%- else %} {{ text.strip() }} {{ eos_token }}{% endif %}
{%- endfor %}"""
)


def mistral(question, answer, system_place="first"):
    """The published ones differ in their spaces, and in which question takes the system message."""
    return (
        TAKING_TURNS
        + r"""
{{- bos_token }}
{%- for m in turns %}
  {%- set text = rules + '\n\n' + m.content if loop.PLACE and rules is not none else m.content %}
  {{- QUESTION if m.role == 'user' else ANSWER + eos_token }}
{%- endfor %}""".replace("PLACE", system_place)
        .replace("QUESTION", question)
        .replace("ANSWER", answer)
    )


MISTRAL = mistral("' [INST] ' + text + ' [/INST]'", "' ' + m.content")
MISTRAL_EARLY = mistral("'[INST] ' + text + ' [/INST]'", "m.content")
MISTRAL_LATE = mistral("'[INST] ' + text + '[/INST]'", "' ' + m.content | trim", "last")

# Each is printed before a chat, and has to give what Jinja gives.
CONSTRUCTS = [
    "a \n  {% if true %}  \n b\n\t{% endif %}\n\n  {# c #}\n d {% if 1 %}\n  {% endif %} e",
    "a \n {%+ if true +%}\n b \n {#- c -#} \n d {{- 1 -}} \n e\n  {{ 2 }}"
    "\n{%- endif -%}\n f\r\ng\rh",
    r"""{{ 'a\tb\\\'\x41\u00e9\U0001F600' "%}" '}}' }}{{ {'a': {'b': 1}}['a'].b }}""",
    "{{ 7 // 2 }} {{ -7 // 2 }} {{ -7 % 3 }} {{ 7 % -3 }} {{ 1 + 2 * 3 - -4 }} {{ 1 ~ 2 * 2 }}",
    "{{ none }}{{ true }}{{ missing }}{{ 0 or 'x' }}{{ 'y' and 0 }}{{ not 1 == 2 }}{{ true == 1 }}",
    "{{ 1 < 2 }}{{ 2 <= 2 }}{{ 'b' > 'a' }}{{ 1 >= 2 }}{{ [1] != [1] }}{{ 2 not in (1, 3) }}",
    "{{ 'aé😀z'[1:-1] }}{{ 'aé😀z'[-2] }}{{ 'aé😀z' | length }}{{ 'ab'[5:] }}{{ 'ab' * 2 }}",
    "{{ range(9)|list|join }} {{ (range(9)|list)[7:1:-2]|join('-') }} {{ range(5, 0, -2)|last }}",
    "{{ [1, 2, 3][::-1]|join }}{{ [1, 2, 3][-9:9]|join }}{{ [1][3] is defined }}"
    "{{ [1,2]|reverse|first }}",
    "{% set x = 1 %}{% for i in [1, 2] %}{{ x }}{% set x = x + i %}{{ x }}{% endfor %}{{ x }}",
    "{% for i in 'abcd' if i != 'b' %}{{ loop.index }}{{ loop.revindex }}{{ loop.revindex0 }}"
    "{{ loop.previtem }}{{ loop.nextitem }}{{ loop.length }}{{ loop.last }}{% endfor %}",
    "{% for i in [] %}a{% else %}b{% endfor %}{% for i in range(9) %}{% if i == 1 %}{% continue %}"
    "{% elif i == 3 %}{% break %}{% endif %}{{ i }}{% endfor %}",
    "{% for k, v in {'b': 1, 'a': 2}.items() %}{{ k }}{{ v }}{% endfor %}"
    "{{ dict(a=1).get('b', 3) }}",
    "{% set x %} a{{ 1 }} {% endset %}{{ x | trim }}{% generation %}b{% endgeneration %}",
    "{% set g = 1 %}{% macro m(a, b=a + 1) %}{{ a }}{{ b }}{{ g }}{{ i }}{% endmacro %}"
    "{% for i in [5] %}{{ m(i) }}{{ m(1, b=7) }}{% endfor %}",
    r"{{ ' \x1c\u3000a\u200b\x85' | trim }}{{ 'xéaéx'.strip('éx') }}{{ ' a '.rstrip() }}|",
    "{{ 'a,b,,c'.split(',')|join('|') }}{{ 'a,b,c'.split(',', 1)[1] }}"
    "{{ 'aaa'.replace('a', 'b', 2) }}",
    "{{ 'uSer'.title() }}{{ 'a b'|capitalize }}{{ 'a1'|upper }}{{ 'A'.lower() }}"
    "{{ '-'.join('ab') }}",
    "{{ messages|selectattr('role', 'equalto', 'user')|list|length }}{{ [0, 1]|reject|join }}"
    "{{ 'y' if []|select else 'n' }}{{ messages|rejectattr('role', 'in', ['user'])|list|count }}",
    "{{ ''|default('a') }}{{ ''|default('b', true) }}{{ 'role' in messages[0] }}"
    "{{ none.x|d('c') }}",
    "{% for x in [none, true, 1, 'a', [], {}, missing] %}{{ x is none }}{{ x is boolean }}"
    "{{ x is true }}{{ x is false }}{{ x is integer }}{{ x is number }}{{ x is string }}"
    "{{ x is mapping }}{{ x is sequence }}{{ x is iterable }}{{ x is undefined }}{% endfor %}",
    "{{ tools is none }}{{ documents is none }}{{ eos_token }}{{ sep_token is defined }}",
    "{{ [[1, 2]].0.1 }}{{ 1 < 2 < 3 }}{{ 3 > 2 > 2 }}{{ 1 == 1 not in [1] }}"
    "{{ 0 is sameas false }}",
    "{{ [0.9, 1e16, 1e-5, 100.0, 7 / 2, -7.5 % 2, 7.5 // 2, '1.5'|float, '7.9'|int, 'x'|int] }}",
    r"""{{ {'a': [none, true, (1,), ()], "it's": '\n\x7f\xa0é"'} }}{{ {'a': 1}|items|list }}""",
    r"""{% set x = {'b': [1.0, {}, []], 'a': 'é😀"\n\x01'} %}{{ x|tojson }}{{ x|tojson(true) }}"""
    "{{ x|tojson(indent=2) }}{{ x|tojson(sort_keys=true, separators=(',', ':')) }}",
    "{{ {'b': 1, 'A': 2, 'a': 0}|dictsort }}{{ ['b', 'A', 'a']|unique|map('upper')|list }}"
    "{{ [{'i': 2}, {'i': 1}]|sort(attribute='i') }}{{ [2, 3, 1]|max }}{{ none|select|list }}",
    "{{ dict({'a': 1, 'b': 2}, a=3, **{'c': 4}) }}{{ {}['items'] is defined }}{{ '<' + '<'|safe }}",
    r"{{ ' a\n b c '.split() }}{{ 'ab'.endswith(('x', 'b')) }}{{ 'straße'|upper }}{{ 'ΟΣ'|lower }}",
]
