\restrict abc
SET transaction_timeout = 0;
SELECT pg_catalog.set_config('search_path', '', false);
CREATE DATABASE shop WITH TEMPLATE = template0 LOCALE = 'en_GB.UTF-8';
\connect shop

CREATE TYPE public.size AS ENUM ('small', 'large');
ALTER TYPE public.size OWNER TO app;

CREATE FUNCTION public.twice(n numeric) RETURNS numeric
    LANGUAGE sql
    BEGIN ATOMIC
 SELECT CASE WHEN n IS NULL THEN 0 ELSE n * 2 END;
END;

CREATE TABLE public.sales (note text, size public.size, amount numeric, day date);

COPY public.sales (note, size, amount, day) FROM stdin;
it's; -- café	large	1.5	2030-01-01
it's; -- café	small	2	2030-01-02
\N	large	40	2030-01-01
\.

INSERT INTO public.sales VALUES ('it''s; -- café', 'large', 7, '2030-03-01');
GRANT SELECT ON TABLE public.sales TO reader;
\unrestrict abc
