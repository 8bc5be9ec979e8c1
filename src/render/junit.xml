<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="locklab">
{%- for suite in suites %}
  <testsuite name="{{ suite.name | legal }}" tests="{{ suite.cases | length }}"
    {%- for count, element in [("failures", "failure"), ("errors", "error"), ("skipped", "skipped")] %} {{ count }}="{{ suite.cases | selectattr("element", "eq", element) | list | length }}"{% endfor %}>
  {%- for case in suite.cases %}
    <testcase classname="{{ suite.name | legal }}" name="{{ case.name | legal }}"{% if case.line %} file="{{ suite.name | legal }}" line="{{ case.line }}"{% endif %}>
    {%- if case.element %}<{{ case.element }} message="{{ case.message | legal }}">{{ case.text | legal }}</{{ case.element }}>{% endif -%}
    </testcase>
  {%- endfor %}
    <system-out>{{ suite.output | legal }}</system-out>
  </testsuite>
{%- endfor %}
</testsuites>
