-- The functions of probe.c, whose library is at MODULE_PATHNAME.

CREATE FUNCTION keccak(bytea) RETURNS text
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'probe_keccak';
CREATE FUNCTION parse(event text) RETURNS json
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'probe_parse';
CREATE FUNCTION decode_log(event text, topics bytea, data bytea, binary_hashes boolean) RETURNS json
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'probe_decode';
CREATE FUNCTION topic(event text, value jsonb) RETURNS text
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'probe_topic';

-- So that one statement can try many texts.
CREATE FUNCTION try_parse(event text, OUT parsed json, OUT state text, OUT hint text)
LANGUAGE plpgsql AS $$
BEGIN
    parsed := parse(event);
EXCEPTION WHEN OTHERS THEN
    GET STACKED DIAGNOSTICS state = returned_sqlstate, hint = pg_exception_hint;
END
$$;
